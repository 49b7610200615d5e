"""Process setup that precedes the import of any third-party library, and the wrapper of every command."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Callable, NoReturn

from runtime.errors import UserError
from runtime.utils.log import configure_logging, logger
from runtime.utils.system import is_jetson

_CHECKOUT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_COMMAND_PACKAGES = ("benchmarks", "engines", "export", "runtime")
_CPU_MODULES = ("cv2", "numpy", "onnxruntime", "tabulate", "tqdm")


def configure_process() -> None:
    """Disable ONNX Runtime's telemetry in this process and its children, and preload libGLdispatch."""
    # Read once, at import. Without it ONNX Runtime stores a device ID and uploads events to Microsoft.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if is_jetson():
        import ctypes

        # NVIDIA's GStreamer plugins need this library, and it needs static TLS. Before glibc 2.32, libraries
        # that load earlier can exhaust that on aarch64: "cannot allocate memory in static TLS block".
        with suppress(OSError):
            ctypes.CDLL("libGLdispatch.so.0")


def describe_missing_module(error: ModuleNotFoundError) -> str:
    """Return the message of ``error`` with the step that installs the module."""
    extras = "cpu" if error.name in _CPU_MODULES else "export,train"
    fix = f"install rgbt-edge-tracker with its extra [{extras}], or run `make setup` in a checkout"
    return f"{error}: {'run `make doctor`' if is_jetson() else fix}"


def launch_command(module_name: str) -> NoReturn:
    """Import the module ``module_name`` and call its ``main``, both inside :func:`run_command`."""
    run_command(lambda: import_module(module_name).main())


def run_command(main: Callable[[], None]) -> NoReturn:
    """Call ``main`` with logging and the checkout's ``.venv``, report an expected error in a line, and exit.

    ``sys.argv[0]`` becomes the command as it was typed, for the ``prog`` of argument parsers.
    """
    _activate_checkout_venv()
    configure_logging()
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    if spec:
        sys.argv[0] = f"python -m {spec.name.replace('.__main__', '')}"
    status = 1
    try:
        main()
        sys.stdout.flush()
        status = 0
    except BrokenPipeError:
        # The reader closed stdout. Python flushes it again at exit, so redirect it to /dev/null.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except UserError as error:
        logger.error(f"error: {error}")
    except ModuleNotFoundError as error:
        logger.error(f"error: {describe_missing_module(error)}")
    except OSError as error:
        path = f"{error.filename}: " if error.filename else ""
        logger.error(
            f"error: {path}{error.strerror or error}; check the path, its permissions and the free space"
        )
    except KeyboardInterrupt:
        logger.error("interrupted")
        status = 130
    sys.exit(status)


def _activate_checkout_venv() -> None:
    """Put the packages of the checkout's ``.venv`` before the system's, if this interpreter created it.

    Another interpreter that has no inference library re-executes the command in that of ``.venv``. Nothing
    changes inside an active virtual environment.
    """
    if sys.prefix != sys.base_prefix:
        return
    venv = os.path.join(_CHECKOUT, ".venv")
    python = os.path.join(venv, "bin", "python")
    packages = os.path.join(venv, "lib", "python{}.{}".format(*sys.version_info), "site-packages")
    arguments = getattr(sys, "orig_argv", [])[1:]
    if os.path.realpath(python) == os.path.realpath(sys.executable):
        if packages not in sys.path:
            sys.path.insert(1, packages)
    elif (
        arguments[:1] == ["-m"]
        and "".join(arguments[1:2]).partition(".")[0] in _COMMAND_PACKAGES
        and os.path.exists(python)
        and not any(map(find_spec, ("onnxruntime", "tensorrt")))
    ):
        os.execv(python, [python, *arguments])
