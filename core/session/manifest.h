// What the store keeps of a session beside its pages. docs/reference/formats.md gives the format.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/session/pages.h"

namespace memshift {

// The pages of the dead tokens, and perhaps of the live ones, each once.
std::vector<std::shared_ptr<const Page>> PagesOf(std::span<const TokenPlace> places, bool of_live);

std::string WriteManifest(const Session& session);

// A session whose tokens are all dead. Nothing if the bytes are not a manifest of this format.
std::optional<Session> ReadManifest(std::string_view bytes, const std::string& tenant,
                                    PageCache& pages);

}  // namespace memshift
