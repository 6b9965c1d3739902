#pragma once

#include <vector>

#include "core/text/template/chat_template.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

// A chat's messages as a template takes them. A memory's index is its part's among all parts.
absl::StatusOr<std::vector<ChatMessage>> ToChatMessages(const v1::Chat& chat);

absl::StatusOr<std::vector<Segment>> RenderChat(const ChatTemplate& chat_template,
                                                const v1::Chat& chat,
                                                std::span<const ChatMessage> messages);

}  // namespace memshift
