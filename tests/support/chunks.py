"""ChunkService, with made-up KV."""

import contextlib

PART = {"data": b"kv" * 32768, "checksum": 0x57AD291FDAD7E5B2}  # Its XXH3-64.


def chunk_name(number, user=None):
    return {"digest": b"%32d" % number} | ({"owner": {"user": user}} if user else {})


def write_chunk(api, user=None, number=0, parts=1, **header):
    call, request = api.method("ChunkService", "WriteChunk")
    header |= {"name": chunk_name(number, user), "part_count": parts}
    call(
        iter([request(header=header), *[request(part=PART)] * parts]),
        timeout=60,
        metadata=api.metadata,
    )


def read_chunk(api, user=None, number=0):
    return api.call("ChunkService", "ReadChunks", chunks=[chunk_name(number, user)])


def files_with(folder, text):
    """A running store moves data from file to file. Skipping one that has gone could miss the
    text, so only a pass counts that ends with the files it began with."""
    for _ in range(1000):
        with contextlib.suppress(FileNotFoundError):
            paths = set(folder.rglob("*"))
            files = (path for path in paths if not path.is_dir())
            found = sorted(path.name for path in files if text.encode() in path.read_bytes())
            if paths == set(folder.rglob("*")):
                return found
    raise AssertionError(f"the files of {folder} keep changing")
