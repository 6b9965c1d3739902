#pragma once

#include <memory>

#include "base/status.h"
#include "base/temp_folder.h"
#include "services/node/node.h"

namespace memshift {

// All three roles on free loopback ports, with a data folder that goes when they do.
struct ScratchNode {
  static absl::StatusOr<ScratchNode> Start(NodeOptions options) {
    ScratchNode scratch;
    ASSIGN_OR_RETURN(scratch.folder, TempFolder::Create());
    options.store.data = scratch.folder->path();
    options.grpc.address = options.http.address = "127.0.0.1:0";
    scratch.options = std::move(options);
    RETURN_IF_ERROR(scratch.Restart());
    return scratch;
  }

  // On the same folder, and perhaps on other ports.
  absl::Status Restart() {
    node.reset();
    ASSIGN_OR_RETURN(node, Node::Start(options));
    return absl::OkStatus();
  }

  NodeOptions options;
  std::unique_ptr<TempFolder> folder;
  std::unique_ptr<Node> node;
};

}  // namespace memshift
