"""A strict tensorrt module of any generation, which has only that generation's names.

Its engines are ONNX files run by ONNX Runtime in the file's own precision.
"""

import enum
import json
from types import ModuleType, SimpleNamespace

import numpy as np
import onnxruntime

# The names that each generation has, as (first version, first version without it).
ALWAYS = ((0,), (99,))
FLAGS = {
    "TF32": ALWAYS,
    "DISABLE_TIMING_CACHE": ALWAYS,
    "FP16": ((0,), (11,)),
    "INT8": ((0,), (11,)),
    "STRICT_TYPES": ((0,), (10,)),
    "PREFER_PRECISION_CONSTRAINTS": ((8, 2), (11,)),
}
TACTICS = {
    "CUBLAS": ((0,), (11,)),
    "CUBLAS_LT": ((0,), (11,)),
    "CUDNN": ((0,), (11,)),
    "EDGE_MASK_CONVOLUTIONS": ((8, 4), (99,)),
}
NETWORK_FLAGS = {"EXPLICIT_BATCH": ((0,), (11,)), "STRONGLY_TYPED": ((10,), (99,))}
LAYERS = enum.Enum("LayerType", "CONSTANT SHAPE SHUFFLE SLICE CONCATENATION GATHER IDENTITY OTHER")


def _read_fields(message, number):
    """The length-delimited fields of a protobuf message that have one number; the board has no onnx."""
    found, offset = [], 0

    def read_varint():
        nonlocal offset
        value = shift = 0
        while True:
            value, shift, offset = value | (message[offset] & 127) << shift, shift + 7, offset + 1
            if message[offset - 1] < 128:
                return value

    while offset < len(message):
        key, size = read_varint(), read_varint()
        if key & 7 == 2:
            found += [message[offset : offset + size]] * (key >> 3 == number)
            offset += size
    return found


def _open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Layer:
    def __init__(self, node):
        self.name = _read_fields(node, 3)[0].decode()
        self.op = _read_fields(node, 4)[0].decode()
        self.type = {"Reshape": LAYERS.SHUFFLE, "Constant": LAYERS.CONSTANT}.get(self.op, LAYERS.OTHER)
        self.outputs = [
            SimpleNamespace(name=name.decode(), dtype="float32", is_network_output=b"/" not in name)
            for name in _read_fields(node, 2)
        ]
        self.num_outputs, self.get_output, self.precision = len(self.outputs), self.outputs.__getitem__, None

    def set_output_type(self, index, dtype):
        assert not self.outputs[index].is_network_output, "the host reads float32"


def make_tensorrt(version, cuda, state):
    """The module. ``state`` has the faults to inject, and records each build."""
    number = tuple(int(part) for part in version.split("."))
    trt = ModuleType("tensorrt")
    trt.__version__, trt.float32, trt.float16, trt.LayerType = version, "float32", "float16", LAYERS
    is_strongly_typed = number >= (11,)

    def define_enum(name, spans):
        present = {
            key: index for index, (key, (low, high)) in enumerate(spans.items()) if low <= number < high
        }
        setattr(trt, name, enum.IntEnum(name, present))

    define_enum("BuilderFlag", FLAGS)
    define_enum("TacticSource", TACTICS)
    define_enum("NetworkDefinitionCreationFlag", NETWORK_FLAGS)

    def export_attribute(attribute):
        setattr(trt, attribute.__name__, attribute)
        return attribute

    @export_attribute
    def nptype(dtype):
        raise AttributeError("module 'numpy' has no attribute 'bool'")

    @export_attribute
    class Logger:
        ERROR = 1

        def __init__(self, severity):
            pass

    @export_attribute
    class IProfiler:
        pass

    if not is_strongly_typed:

        @export_attribute
        class IInt8EntropyCalibrator2:
            def __init__(self):
                self.initialized = True

    @export_attribute
    class OnnxParser:
        def __init__(self, network, logger):
            self.network, self.num_errors = network, int(state.unparsable)

        def parse(self, model):
            if not model.startswith(b"\x08"):  # An ONNX file starts with its ir_version field.
                self.num_errors = 1
                return False
            layers = [Layer(node) for node in _read_fields(_read_fields(model, 7)[0], 1)]
            vars(self.network).update(
                model=model, layers=layers, num_layers=len(layers), get_layer=layers.__getitem__
            )
            return not self.num_errors

        def get_error(self, index):
            return "In node 3 (importFallbackPluginImporter):\nUNSUPPORTED_NODE"

    class Config:
        __slots__ = ["flags", "tactics", "timings", "workspace"] + ["int8_calibrator"] * (
            not is_strongly_typed
        )

        def __init__(self):
            self.flags, self.tactics = {"TF32"}, sum(1 << source for source in trt.TacticSource)
            self.timings = None

        def set_flag(self, flag):
            self.flags.add(flag.name)

        def clear_flag(self, flag):
            self.flags.discard(flag.name)

        def get_tactic_sources(self):
            return self.tactics

        def set_tactic_sources(self, tactics):
            self.tactics = tactics

        def create_timing_cache(self, data):
            if data in (b"", b"timings"):
                return SimpleNamespace(data=data, serialize=lambda: memoryview(b"timings"))

        def set_timing_cache(self, cache, ignore_mismatch):
            self.timings = cache.data
            return True

        if number < (10,):
            max_workspace_size = property(fset=lambda self, size: setattr(self, "workspace", size))
        if number >= (8, 4):
            trt.MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")

            def set_memory_pool_limit(self, pool, size):
                self.workspace = size

    def calibrate(calibrator, network):
        """Returns the batches that were fed, or None if there are no ranges."""
        assert calibrator.initialized and calibrator.get_batch_size() == 1
        header = "TRT-{}{}{:02}-EntropyCalibration2".format(
            number[0], str(number[1]).zfill(1 + (number >= (10,))), number[2]
        )
        cache = calibrator.read_calibration_cache()
        if cache and cache.decode().splitlines()[0] == header and not state.rejects_cache:
            return []
        inputs, batches = _open_session(network.model).get_inputs()[::-1], []
        for addresses in iter(lambda: calibrator.get_batch([item.name for item in inputs]), None):
            batches.append(
                {
                    item.name: get_device_array(address, item).copy()
                    for address, item in zip(addresses, inputs)
                }
            )
        if not batches:
            return None
        lines = [f"{layer.outputs[0].name}: 3c010204" for layer in network.layers]
        memory = bytearray("\n".join([header, *lines]).encode())
        calibrator.write_calibration_cache(memoryview(memory))
        memory[:] = bytes(len(memory))
        return batches

    def get_device_array(address, item):
        assert type(address) is int and address % 256 == 0
        return cuda.memory(address, 4 * int(np.prod(item.shape))).view(np.float32).reshape(item.shape)

    @export_attribute
    class Builder:
        def __init__(self, logger):
            cuda.assert_context()
            if not is_strongly_typed:
                self.platform_has_fast_fp16 = cuda.capability >= (5, 3)
                self.platform_has_fast_int8 = cuda.capability >= (6, 1)

        def create_network(self, flags):
            assert flags == (2 if is_strongly_typed else 1)
            return SimpleNamespace()

        create_builder_config = staticmethod(Config)

        def build_serialized_network(self, network, config):
            cuda.assert_context()
            build = SimpleNamespace(
                flags=set(config.flags),
                tactics={source.name for source in trt.TacticSource if config.tactics >> source & 1},
                workspace=config.workspace,
                timings=config.timings,
                pinned={layer.name: layer.precision for layer in network.layers if layer.precision},
                quantized=sum(layer.op == "QuantizeLinear" for layer in network.layers),
                model=network.model,
                batches=calibrate(config.int8_calibrator, network) if "INT8" in config.flags else [],
            )
            state.builds.append(build)
            if state.fails(build) or build.batches is None:
                return None
            header = json.dumps(
                [version, cuda.name, state.score_error(build), state.negated_outputs(build)]
            ).encode()
            return memoryview(header + b"\n" + network.model)

    @export_attribute
    class IExecutionContext:
        def __init__(self, engine):
            self.engine, self.addresses, self.warm = engine, {}, False

        def _compute(self, bindings):
            session = self.engine.session
            arrays = {
                item.name: get_device_array(address, item)
                for address, item in zip(bindings, self.engine.items)
            }
            results = session.run(None, {item.name: arrays[item.name] for item in session.get_inputs()})
            for item, result in zip(session.get_outputs(), results):
                arrays[item.name][...] = -result if item.name in self.engine.negated_outputs else result
            if "prediction" in arrays:
                arrays["prediction"][:, 0] += self.engine.score_error

        def _enqueue(self, bindings, handle):
            stream = cuda.get_stream(handle)
            assert self.warm or stream.recording is None, "captured before the first run"
            self.warm = True
            if state.fails_enqueue(stream.recording is not None):
                return False
            stream.put("engine", lambda: self._compute(bindings))
            return True

        def execute_v2(self, bindings):
            cuda.assert_context()
            for name, ms in (("conv + relu", 0.25), ("softmax", 0.5)):
                self.profiler.report_layer_time(name, ms)
            return True

        if number < (10,):
            execute_async_v2 = _enqueue
        if number >= (8, 5):

            def set_tensor_address(self, name, memory):
                self.addresses[name] = memory

            def execute_async_v3(self, handle):
                return self._enqueue([self.addresses[item.name] for item in self.engine.items], handle)

    class Engine:
        def __init__(self, model, score_error, negated_outputs):
            self.session, self.score_error, self.negated_outputs = (
                _open_session(model),
                score_error,
                negated_outputs,
            )
            # TensorRT promises no order.
            self.items = sorted(
                self.session.get_inputs() + self.session.get_outputs(), key=lambda item: item.name
            )
            if number < (10,):
                self.num_bindings, self.get_binding_name = (
                    len(self.items),
                    [i.name for i in self.items].__getitem__,
                )
            if number >= (8, 5):
                self.num_io_tensors, self.get_tensor_name = (
                    len(self.items),
                    [i.name for i in self.items].__getitem__,
                )

        def create_execution_context(self):
            cuda.assert_context()
            context = IExecutionContext(self)
            state.contexts.add(context)
            return context

    @export_attribute
    class Runtime:
        def __init__(self, logger):
            pass

        def deserialize_cuda_engine(self, data):
            cuda.assert_context()
            header, _, model = data.partition(b"\n")
            if not model:
                return None
            built_by, device, *faults = json.loads(header)
            if (built_by, device) == (version, cuda.name) and len(state.builds) >= state.min_builds_to_load:
                return Engine(model, *faults)

    return trt
