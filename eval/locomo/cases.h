#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/locomo/file.h"

namespace memshift {

struct LocomoSample {
  std::string data;                        // the file
  std::vector<std::string> conversations;  // by id; empty for all
  std::optional<int> limit;
  std::string shape = "notes";  // or "graph"
  int top_k = 10;
};

struct LocomoCase {
  std::string id;  // the conversation's, and the question's number among its answerable ones
  LocomoQuestion question;
  std::vector<std::string> memories;  // the best match first
};

// Draws the questions, in the file's order, and finds their memories with a store's keyword search.
// A larger limit draws the same questions and more.
absl::StatusOr<std::vector<LocomoCase>> LoadLocomoCases(const LocomoSample& sample);

// A note for each turn, with its time, context and keywords. Agents have a model write those two;
// here they are the words that mark the session and the turn most, by TF-IDF.
std::vector<std::string> NoteMemories(const LocomoConversation& conversation);

// What a memory graph gives back: each session's summary, and each observation about a speaker.
std::vector<std::string> GraphMemories(const LocomoConversation& conversation);

}  // namespace memshift
