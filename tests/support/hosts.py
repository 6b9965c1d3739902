"""Names for loopback addresses, which a test can change while its servers run."""

import os
import time


class Hosts:
    """Stands for a cluster's DNS, through nss_wrapper."""

    def __init__(self, folder):
        self.file, self.names, self.changed = folder / "hosts", {}, int(time.time())
        self.env = {
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_HOSTS": str(self.file),
            "NSS_WRAPPER_DISABLE_DEEPBIND": "1",
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        self.set("localhost", "127.0.0.1")

    def set(self, name, *addresses):
        self.names[name] = addresses
        draft = self.file.with_suffix(".new")
        draft.write_text("".join(f"{a} {n}\n" for n, all in self.names.items() for a in all))
        self.changed += 1  # It looks at whole seconds.
        os.utime(draft, (self.changed, self.changed))
        draft.replace(self.file)
