"""A strict pycuda.driver and libcuda. Work waits on its stream until that is synchronized."""

import threading
from ctypes import c_void_p
from types import SimpleNamespace

import numpy as np

from tests.fakes.gpu import ptx


class Error(Exception):
    pass


class Pinned(np.ndarray):
    pass


class Allocation:
    def __init__(self, cuda, address):
        self.cuda, self.address = cuda, address

    def __int__(self):
        return self.address

    def free(self):
        self.cuda.synchronize_device()
        streams = [stream for stream in self.cuda.streams if stream.thread_id == threading.get_ident()]
        assert not any(stream.pending for stream in streams), "freed under running work"
        del self.cuda.blocks[self.address]


class Stream:
    def __init__(self, cuda):
        self.cuda, self.pending, self.recording = cuda, [], None
        self.handle = 0x7F0000000000 + len(cuda.streams)
        self.thread_id = None  # Of the thread that last enqueued work.

    def put(self, kind, work):
        self.cuda.assert_context()
        self.cuda.calls.append(kind)
        self.thread_id = threading.get_ident()
        (self.pending if self.recording is None else self.recording).append((kind, work))

    def synchronize(self):
        self.cuda.assert_context()
        assert self.recording is None, "a blocking call during capture"
        while self.pending:
            self.pending.pop(0)[1]()


class Cuda:
    """A fake of the module ``pycuda.driver``."""

    Error = Error

    def __init__(self, name, capability):
        self.name, self.capability = name, capability
        self.blocks, self.streams, self.calls = {}, [], []
        self.stacks = {}
        self.retained = self.allocations = 0
        self.max_allocations = None
        self.context_lost = False
        self.Context = SimpleNamespace(
            synchronize=self._synchronize_context,
            pop=lambda: self.stack.pop(),
            get_current=lambda: self.stack[-1] if self.stack else None,
        )

    @property
    def stack(self):
        return self.stacks.setdefault(threading.get_ident(), [])

    def assert_context(self):
        assert self.stack, "no context is current in this thread"

    def synchronize_device(self):
        """Allocating and freeing can synchronize the device, which invalidates a capture in any thread."""
        self.assert_context()
        for stream in self.streams:
            if stream.recording is not None:
                stream.recording.append(("device synchronization", None))

    def _synchronize_context(self):
        self.synchronize_device()
        if self.context_lost:
            raise Error("cuCtxSynchronize failed: misaligned address")

    def memory(self, address, size):
        for start, block in list(self.blocks.items()):
            if start <= address and address + size <= start + block.size:
                return block[address - start : address - start + size]
        raise AssertionError("an illegal address")

    def get_stream(self, handle):
        return next(stream for stream in self.streams if stream.handle == handle)

    def init(self):
        if self.name is None:
            raise Error("cuInit failed: no CUDA-capable device is detected")

    def Device(self, index):
        return SimpleNamespace(
            name=lambda: self.name,
            compute_capability=lambda: self.capability,
            retain_primary_context=self._retain_context,
        )

    def _retain_context(self):
        self.retained += 1
        context = SimpleNamespace(handle=1, push=lambda: self.stack.append(context))
        return context

    def Stream(self, flags):
        self.assert_context()
        self.streams.append(Stream(self))
        return self.streams[-1]

    def mem_alloc(self, size):
        self.synchronize_device()
        assert type(size) is int and size > 0
        if self.allocations == self.max_allocations or size > 1 << 33:
            raise Error("cuMemAlloc failed: out of memory")
        self.allocations += 1
        address = self.allocations << 33
        self.blocks[address] = np.full(size, 0xFF, np.uint8)
        return Allocation(self, address)

    def pagelocked_empty(self, shape, dtype):
        self.assert_context()
        self.allocations += 1
        return np.full(shape, 0xFF, dtype).view(Pinned)

    def _get_host_bytes(self, address, array, stream):
        assert type(address) is int and array.flags.c_contiguous and array.size
        assert stream.recording is None or isinstance(array, Pinned), "pageable memory during capture"
        return array.reshape(-1).view(np.uint8)

    def memset_d8_async(self, dest, data, size, stream):
        stream.put("set", lambda: self.memory(dest, size).fill(data))

    def memcpy_htod_async(self, dest, src, stream):
        host = self._get_host_bytes(dest, src, stream)
        stream.put("upload", lambda: np.copyto(self.memory(dest, host.size), host))

    def memcpy_dtoh_async(self, dest, src, stream):
        host = self._get_host_bytes(src, dest, stream)
        stream.put("download", lambda: np.copyto(host, self.memory(src, host.size)))

    def memcpy_dtod_async(self, dest, src, size, stream):
        stream.put("copy", lambda: np.copyto(self.memory(dest, size), self.memory(src, size)))

    def module_from_buffer(self, buffer):
        self.assert_context()
        source, formats = buffer.decode("ascii"), []

        def call(grid, block, stream, *arguments):
            assert len(block) == 3 and len(arguments) == len(formats[0])
            assert all(type(number) is int for number in (*grid, *block, *arguments))
            stream.put("kernel", lambda: ptx.launch(source, grid, block, arguments, self.memory))

        def get_function(name):
            assert f".entry {name}(" in source
            return SimpleNamespace(prepare=formats.append, prepared_async_call=call)

        return SimpleNamespace(get_function=get_function)


class Driver:
    """A fake of libcuda under ctypes, which would truncate a handle passed as a plain int to 32 bits.

    Attributes:
        failing: The names of functions that return an error.
        invalidating: Kinds of work that invalidate a capture.
        dropped: Kinds of work that a capture silently loses.
    """

    def __init__(self, cuda):
        self.cuda = cuda
        self.failing, self.invalidating, self.dropped = set(), {"device synchronization"}, set()
        self.handles, self.last_handle = {}, 1 << 40

    def _create_handle(self, pointer, work):
        self.last_handle += 1
        self.handles[self.last_handle] = work
        pointer._obj.value = self.last_handle
        return 0

    def _get_stream(self, stream):
        self.cuda.assert_context()
        assert isinstance(stream, c_void_p)
        return self.cuda.get_stream(stream.value)

    def cuInit(self, flags):
        return 100 if self.cuda.name is None else 0

    def cuStreamBeginCapture_v2(self, stream, mode):
        if "begin" in self.failing:
            return 801
        assert mode == 1 and not self._get_stream(stream).pending
        self._get_stream(stream).recording = []
        return 0

    def cuStreamEndCapture(self, stream, graph):
        work, self._get_stream(stream).recording = self._get_stream(stream).recording, None
        if any(kind in self.invalidating for kind, _ in work):
            return 901
        return self._create_handle(graph, [step for step in work if step[0] not in self.dropped])

    def cuGraphInstantiate(self, executable, graph, error_node, log, log_size):
        return (
            1 if "instantiate" in self.failing else self._create_handle(executable, self.handles[graph.value])
        )

    def cuGraphLaunch(self, executable, stream):
        if "launch" in self.failing:
            return 1
        work = self.handles[executable.value]
        self._get_stream(stream).put("graph", lambda: [step() for _, step in work])
        return 0

    def cuGraphDestroy(self, handle):
        self.cuda.assert_context()
        del self.handles[handle.value]
        return 0

    cuGraphExecDestroy = cuGraphDestroy
