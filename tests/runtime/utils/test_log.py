import os
import sys

import pytest

from runtime.utils.log import redirect_native_logs


@pytest.mark.parametrize("stream, descriptor", [("stdout", 1), ("stderr", 2)])
@pytest.mark.parametrize("verbose", [False, True])
def test_native_logs_are_discarded_or_logged_without_credentials(verbose, stream, descriptor, capfd):
    with redirect_native_logs(verbose, stream):
        os.write(descriptor, b"cannot open rtsp://me:s3cret@camera/1\n")
        print("ours", file=getattr(sys, stream))
    os.write(descriptor, b"after\n")
    out, err = capfd.readouterr()
    assert (out + err).count("cannot open") == err.count("me:***@") == verbose
    assert all(word in {"stdout": out, "stderr": err}[stream] for word in ("ours", "after"))
