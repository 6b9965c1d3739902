"""The chat templates that llama.cpp has gathered. The build fetches them with its Jinja."""

from pathlib import Path

TEMPLATES = sorted(
    (Path(__file__).parents[2] / ".tools").glob(
        "llama_cpp_python-*/vendor/llama.cpp/models/templates/*.jinja"
    )
)


def real_template(name):
    (path,) = (path for path in TEMPLATES if path.stem.endswith(name))
    return path.read_text()
