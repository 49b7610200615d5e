"""CUDA graphs, which pycuda does not wrap: a frame's kernels and copies replayed by one call."""

from ctypes import byref, c_size_t, c_void_p
from typing import Callable, Optional

from runtime.backends import cuda
from runtime.errors import UserError

THREAD_LOCAL = 1


def capture_graph(resources: cuda.CudaResources, enqueue: Callable[[], None]) -> Optional[Callable[[], None]]:
    """Capture what ``enqueue`` submits to the stream of ``resources``.

    Returns:
        A function that launches the captured graph, or None if the capture failed.
    """
    driver = cuda.load_driver()
    stream, graph, executable = c_void_p(resources.stream.handle), c_void_p(), c_void_p()
    if driver.cuStreamBeginCapture_v2(stream, THREAD_LOCAL):
        return None
    recorded = False
    try:
        enqueue()
        recorded = True
    except (UserError, resources.cuda.Error):
        # The captured graph lacks the network, and would leave stale outputs.
        pass
    finally:
        ended = driver.cuStreamEndCapture(stream, byref(graph)) == 0
        # This symbol keeps CUDA 10's five arguments in every later driver.
        if (
            recorded
            and ended
            and driver.cuGraphInstantiate(byref(executable), graph, None, None, c_size_t(0))
        ):
            recorded = False
        if graph:
            driver.cuGraphDestroy(graph)
    if not (recorded and ended):
        return None
    resources.on_close(lambda: driver.cuGraphExecDestroy(executable))
    launch = driver.cuGraphLaunch

    def replay() -> None:
        status = launch(executable, stream)
        if status:
            raise UserError(f"cuGraphLaunch failed (error {status}): run `python -m runtime.doctor`")

    return replay
