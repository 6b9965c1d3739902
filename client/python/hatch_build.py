"""Puts the API in the package as descriptors, since generated code would pin protobuf's version.

If MEMSHIFT_SERVER_FOLDER names an installed server, the wheel gets that too, and a command for it.
"""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileApi(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if server := os.environ.get("MEMSHIFT_SERVER_FOLDER"):
            build_data["force_include"][server] = "memshift/server"
            build_data["shared_scripts"]["launcher.py"] = "memshift"
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-linux_{os.uname().machine}"
        output = root / "src/memshift/api.binpb"
        if (root / "PKG-INFO").exists():  # A source package comes with them.
            return
        protos = root.parents[1] / "proto"
        arguments = [f"-I{protos}", f"-I{files('grpc_tools') / '_proto'}", "--include_imports"]
        sources = map(str, sorted(protos.glob("memshift/v1/*.proto")))
        if protoc.main(["protoc", *arguments, f"--descriptor_set_out={output}", *sources]):
            raise RuntimeError(f"cannot compile {protos}")
