"""Shared memory for KV from a corrector on this host, as docs/reference/formats.md has it."""

import mmap
import os
import secrets
from pathlib import Path

VERSION = 1
BYTES = 4096 + (8 << 20)
FOLDER = Path("/dev/shm")


class Ring:
    """For one stream at a time. Raises OSError where there is no room for it, or no /dev/shm."""

    def __init__(self) -> None:
        self._path = FOLDER / f"memshift-{secrets.token_hex(8)}"
        file = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.posix_fallocate(file, 0, BYTES)
            self.memory = memoryview(mmap.mmap(file, BYTES))
        except OSError:
            self.unlink()
            raise
        finally:
            os.close(file)
        self._version_and_closed = self.memory[:8].cast("I")
        self._consumed = self.memory[8:16].cast("Q")
        self._version_and_closed[0] = VERSION
        self.memory[16:32] = secrets.token_bytes(16)

    def offer(self) -> dict[str, str | bytes]:
        """For a new stream. Any earlier one must have reached its trailer."""
        self._consumed[0] = 0
        return {"name": f"/{self._path.name}", "nonce": bytes(self.memory[16:32])}

    def count_block(self) -> None:
        self._consumed[0] += 1

    def unlink(self) -> None:
        self._path.unlink(missing_ok=True)

    def close(self) -> None:
        self._version_and_closed[1] = 1
        self.unlink()
