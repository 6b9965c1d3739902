"""ChunkService, with made-up KV."""

PART = {"data": b"kv" * 32768, "checksum": 0x57AD291FDAD7E5B2}  # Its XXH3-64.


def chunk_name(number, user=None):
    return {"digest": b"%32d" % number} | ({"owner": {"user": user}} if user else {})


def write_chunk(api, user=None, number=0, parts=1, **header):
    call, request = api.method("ChunkService", "WriteChunk")
    header |= {"name": chunk_name(number, user), "part_count": parts}
    call(iter([request(header=header), *[request(part=PART)] * parts]), timeout=60)


def read_chunk(api, user=None, number=0):
    return api.call("ChunkService", "ReadChunks", chunks=[chunk_name(number, user)])


def files_with(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]
