// What an agent's memory would hold of a conversation.
#pragma once

#include <string>
#include <vector>

#include "eval/locomo/file.h"

namespace memshift {

// A note for each turn, with its time, context and keywords. Agents have a model write those two;
// here they are the words that mark the session and the turn most, by TF-IDF.
std::vector<std::string> NoteMemories(const LocomoConversation& conversation);

// What a memory graph gives back: each session's summary, and each observation about a speaker.
std::vector<std::string> GraphMemories(const LocomoConversation& conversation);

}  // namespace memshift
