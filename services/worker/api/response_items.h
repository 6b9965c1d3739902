// The items of the Responses API, which a conversation is a list of.
#pragma once

#include "core/text/chat/answer_reader.h"
#include "services/worker/api/request_fields.h"

namespace memshift {

// Adds an item to the chat. A thought, a text and calls in a row are one message of the assistant.
void ReadResponseItem(JsonFields& item, v1::Chat& chat);

// An item's id is made of its response's, so that a reference to it can be followed.
std::string ItemId(const std::string& response, const AnswerBlock& block);
std::string ResponseOfItem(const std::string& item_id);  // empty if it is not one of ours

// The block as an item, and the one part of a thought's or a text's. Neither has text unless
// `whole`.
OrderedJson ItemOf(const std::string& response, const AnswerBlock& block, bool whole);
OrderedJson ContentPartOf(const AnswerBlock& block, bool whole);

inline constexpr std::string_view kResponsePrefix = "resp_";

}  // namespace memshift
