#!python
"""The `memshift` command of the wheel that has the server."""

import os
import sys
from importlib.metadata import distribution

import certifi

# The bundled libcurl knows only Debian's place for the roots of trust.
if "CURL_CA_BUNDLE" not in os.environ and not os.path.exists("/etc/ssl/certs/ca-certificates.crt"):
    os.environ.setdefault("SSL_CERT_FILE", certifi.where())
program = str(distribution("memshift").locate_file("memshift/server/bin/memshift"))
os.execv(program, [program, *sys.argv[1:]])
