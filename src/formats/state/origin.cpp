#include "formats/state/origin.hpp"

#include <cstring>
#include <map>
#include <system_error>

#include "base/files/hash.hpp"
#include "base/platform.hpp"
#include "formats/bytes.hpp"
#include "formats/file_kind.hpp"

namespace retain::detail {
namespace {

std::uint64_t place_of(const std::filesystem::path& path) {
  std::error_code reported_on_opening;
  Hash hash;
  hash.add(std::filesystem::weakly_canonical(follow_links(path), reported_on_opening).native());
  return hash.value() | 1;
}

std::uint64_t stored_checksum(std::string_view state) {
  std::uint64_t checksum = 0;
  if (state.size() < sizeof checksum) return checksum;
  std::memcpy(&checksum, &state[state.size() - sizeof checksum], sizeof checksum);
  return checksum;
}

}  // namespace

StateOrigin::StateOrigin(const std::filesystem::path& path, std::string_view content)
    : place_(place_of(path)), checksum_(stored_checksum(content)) {}

void StateOrigin::commit(OutputFile& file, const std::filesystem::path& path,
                         std::uint64_t checksum) const {
  // By place. Saving changes no stream, and a stream's forks may save over each other.
  static std::map<std::uint64_t, std::uint64_t> last_saved;
  static Mutex mutex;
  const std::uint64_t place = place_of(path);
  std::unique_lock lock(mutex);
  if (place != place_ && !last_saved.contains(place)) {
    lock.unlock();
    return file.commit();
  }
  std::uint64_t& saved = last_saved.try_emplace(place, checksum_).first->second;
  if (place == place_ && kind_of_file(path) == FileKind::state) {
    const std::uint64_t found = stored_checksum(end_of_file(path, sizeof found));
    require(found == checksum_ || found == saved, path.native(),
            " has been saved by another run since it was loaded, and saving would lose that; ",
            "choose another name, or load it again");
  }
  file.commit();
  saved = checksum;
}

}  // namespace retain::detail
