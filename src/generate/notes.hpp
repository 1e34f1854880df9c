// What a session keeps among the notes of a state file. They are a part of its format. A missing
// one is empty.
//
//     text.unread      Half a character that the stream has not taken
//     text.undecoded   Half a character that it has
//     text.unprinted   The possible start of a stop string
//     text.special.N   A special token within that: its decimal offset, a space, and its spelling
//     text.unwritten   Text that the next `generate` shows first
//     text.in_word     1 unless the last token ends in white space
//     text.stop.N      The stop strings, from 0
//     chat.messages    Each role and content, followed by the byte FF
//     chat.tokens      The template's tokens that the stream has taken, as little-endian I32
//     chat.clock       The local time of the start, in decimal seconds since 1970
//     cache.scope      In a prefix cache: the arithmetic, the masks and the tenant
//     cache.tokens     There too: all the tokens, as little-endian I32
//
// A prefix cache names a file by the hash of its tenant, and then the lengths and hashes of the
// prefixes that it serves.
#pragma once

#include <map>
#include <string>

namespace retain::detail {

using Notes = std::map<std::string, std::string>;

constexpr const char* kStopNotes = "text.stop.";

/// Removes a note. One that is missing is empty.
inline std::string take_note(Notes& notes, const std::string& name) {
  const Notes::node_type note = notes.extract(name);
  return note ? note.mapped() : "";
}

inline void put_note(Notes& notes, const std::string& name, const std::string& bytes) {
  if (!bytes.empty()) notes[name] = bytes;
}

/// For a stream that has moved on without its session: leaves those that hold at any position.
inline void drop_notes_on_position(Notes& notes) {
  std::erase_if(notes, [](const auto& note) {
    const std::string& name = note.first;
    return name.starts_with("chat.") ||
           (name.starts_with("text.") && !name.starts_with(kStopNotes));
  });
}

}  // namespace retain::detail
