// What a session keeps among the notes of a state file. docs/formats/state.md lists them.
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
