// The API's limits, which servers enforce and clients plan around. docs/connect/notes.md lists
// them.
#pragma once

#include <cstddef>

namespace memshift {

inline constexpr size_t kMaxNameBytes = 256;  // A tenant, a user, a space, or any id.
inline constexpr size_t kMaxTextBytes = 1 << 20;
inline constexpr size_t kMaxMetadataBytes = 64 << 10;
inline constexpr int kMaxJsonDepth = 64;  // Of a chat request, and of a metadata filter.
inline constexpr size_t kMaxEncodingContextBytes = 16 << 10;
inline constexpr size_t kMaxQueryBytes = 16 << 10;
inline constexpr size_t kMaxBatchNotes = 1000;  // Also a page, and a search's results.

inline constexpr int kMaxOpenCalls = 1024;  // Of one store, streams included.

inline constexpr size_t kDigestBytes = 32;
inline constexpr size_t kMaxPartBytes = 32 << 20;
inline constexpr size_t kMaxChunkParts = 1024;
inline constexpr size_t kMaxChunkBytes = 1 << 30;
inline constexpr size_t kMaxChunksPerRead = 4096;

inline constexpr size_t kMaxPromptMemories = kMaxBatchNotes;
inline constexpr size_t kMaxChatBytes = 16 << 20;  // The body of a chat request.
inline constexpr size_t kMaxChatValues = 200'000;  // The JSON values and names in one.
inline constexpr int kMaxSessionTokens = 1 << 20;
inline constexpr size_t kMaxBlockBytes = 1 << 20;

// The call metadata in which a service names the tenant that it acts for.
inline constexpr char kTenantHeader[] = "memshift-tenant-bin";

inline constexpr size_t kMaxMessageBytes = kMaxPartBytes + (1 << 20);

}  // namespace memshift
