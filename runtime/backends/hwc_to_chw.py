"""A GPU kernel that turns uint8 height x width x channels into the float32 planes that the graphs read.

TensorRT 8.2 takes no uint8 input. Converting on the GPU saves time on the board's CPU and three quarters
of the upload. The driver compiles PTX itself, so nvcc is not needed.
"""

from functools import partial
from typing import Callable, Tuple

from runtime.backends.cuda import CudaResources

THREADS_PER_BLOCK = 256

# One thread for each value: x counts pixels and y channels. The version and target suit a Nano's driver.
PTX = b"""
.version 5.0
.target sm_50
.address_size 64

.visible .entry hwc_to_chw(.param .u64 source, .param .u64 target, .param .u32 pixels)
{
    .reg .pred %out_of_range;
    .reg .u32 %block, %threads, %pixel, %pixels, %channel, %channels, %index, %byte;
    .reg .u64 %address;
    .reg .f32 %value;

    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %pixel, %tid.x;
    mad.lo.u32 %pixel, %block, %threads, %pixel;
    ld.param.u32 %pixels, [pixels];
    setp.ge.u32 %out_of_range, %pixel, %pixels;
    @%out_of_range ret;
    mov.u32 %channel, %ctaid.y;
    mov.u32 %channels, %nctaid.y;

    mad.lo.u32 %index, %pixel, %channels, %channel;
    ld.param.u64 %address, [source];
    cvta.to.global.u64 %address, %address;
    mad.wide.u32 %address, %index, 1, %address;
    ld.global.u8 %byte, [%address];
    cvt.rn.f32.u32 %value, %byte;

    mad.lo.u32 %index, %channel, %pixels, %pixel;
    ld.param.u64 %address, [target];
    cvta.to.global.u64 %address, %address;
    mad.wide.u32 %address, %index, 4, %address;
    st.global.f32 [%address], %value;
    ret;
}
"""


class HwcToChwKernel:
    """The kernel, loaded in the current context."""

    def __init__(self, resources: CudaResources) -> None:
        self._stream = resources.stream
        self._kernel = resources.cuda.module_from_buffer(PTX).get_function("hwc_to_chw")
        self._kernel.prepare("PPI")

    def create_launcher(self, source: int, target: int, shape: Tuple[int, ...]) -> Callable[[], None]:
        """Return a function that enqueues the conversion of ``source`` into ``target`` of NCHW ``shape``."""
        _, channels, height, width = shape
        pixels = height * width
        grid, block = (-(-pixels // THREADS_PER_BLOCK), channels), (THREADS_PER_BLOCK, 1, 1)
        return partial(self._kernel.prepared_async_call, grid, block, self._stream, source, target, pixels)
