"""An interpreter for the few PTX instructions that the runtime's kernel uses, all threads at once."""

import re

import numpy as np

ARITHMETIC = {
    "mov.u32": lambda a: a,
    "ld.param.u32": lambda a: a,
    "ld.param.u64": lambda a: a,
    "cvta.to.global.u64": lambda a: a,
    "mad.lo.u32": lambda a, b, c: (a * b + c) & 0xFFFFFFFF,
    "mad.wide.u32": lambda a, b, c: a * b + c,
    "setp.ge.u32": lambda a, b: a >= b,
    "cvt.rn.f32.u32": lambda a: a.astype(np.float32),
}


def launch(source, grid, block, arguments, memory):
    """Run a kernel. ``memory(address, size)`` gives a bounds-checked view of device bytes."""
    header, body = source.split("{")
    y, x, thread = np.indices((grid[1], grid[0], block[0]), np.int64).reshape(3, -1)
    values = {"%ctaid.x": x, "%ctaid.y": y, "%tid.x": thread, "%ntid.x": block[0], "%nctaid.y": grid[1]}
    values.update(zip(re.findall(r"\.param \.u\d+ (\w+)", header), arguments))
    for line in body.split(";")[:-1]:
        operation, *operands = re.findall(r"[@%\w.]+", line)
        if operation in (".reg", "ret"):
            continue
        if operation.startswith("@"):
            assert operands == ["ret"]
            alive = ~values[operation[1:]]
            values = {name: value[alive] if np.ndim(value) else value for name, value in values.items()}
        elif operation == "ld.global.u8":
            at = values[operands[1]]
            values[operands[0]] = memory(at.min(), np.ptp(at) + 1)[at - at.min()]
        elif operation == "st.global.f32":
            at = values[operands[0]]
            memory(at.min(), np.ptp(at) + 4).view(np.float32)[(at - at.min()) // 4] = values[operands[1]]
        else:
            inputs = [int(name) if name.isdigit() else values[name] for name in operands[1:]]
            values[operands[0]] = ARITHMETIC[operation](*inputs)
