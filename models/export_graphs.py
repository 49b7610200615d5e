"""The two graphs that a network is deployed as, and the tensors that they share."""

import torch
from torch import Tensor, nn

from models.base import Network
from runtime import bundle
from runtime.inference.preprocess import THUMBNAIL_SIZE


class Search(nn.Module):
    """Runs on every frame: crops and the encoded template in; prediction, features and diagnostics out.

    The prediction is ``(1, 5, cells)``: score, center x, center y, width, height.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, visible: Tensor, thermal: Tensor, *template: Tensor) -> tuple[Tensor, ...]:
        features, diagnostics = self.network.extract_features(visible, thermal)
        return self.network.predict(features, *template).table, features[0], *diagnostics.values()


class Template(nn.Module):
    """Runs on each template update: stored features and boxes in, the encoded template out."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, first: Tensor, recent: Tensor, boxes: Tensor, thumbnail: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        return self.network.encode_template(first, recent, boxes, thumbnail)


class Graphs:
    """A network's deployed form.

    Attributes:
        modules: Each graph by name, in eval mode.
        inputs: The names of each graph's arguments, in order.
        outputs: The names of each graph's results, in order.
        tensors: The shape and kind of every name.
    """

    def __init__(self, network: Network) -> None:
        network.eval()
        self.modules: dict[str, nn.Module] = {
            "template": Template(network).eval(),
            "search": Search(network).eval(),
        }
        like = next(network.parameters())
        crops = {"visible": like.new_zeros(1, 3, network.crop, network.crop)}
        crops["thermal"] = crops["visible"][:, :1]
        thumbnail = (
            {"thumbnail": like.new_zeros(1, 3, THUMBNAIL_SIZE, THUMBNAIL_SIZE)}
            if network.uses_thumbnail
            else {}
        )
        boxes = like.new_full((1, 2, 4), 0.5)
        with torch.no_grad():
            (features, *_), diagnostics = network.extract_features(*crops.values())
            template = self.modules["template"](features, features, boxes, *thumbnail.values())
            prediction = self.modules["search"](*crops.values(), *template)[0]
        self.inputs = {
            "template": ["first", "recent", "boxes", *thumbnail],
            "search": [*crops, *network.template_names],
        }
        self.outputs = {
            "template": list(network.template_names),
            "search": ["prediction", "features", *diagnostics],
        }
        kinds = {
            bundle.IMAGE: crops | thumbnail,
            bundle.INPUT: {"boxes": boxes},
            bundle.OUTPUT: {"prediction": prediction} | diagnostics,
            bundle.RESIDENT: dict.fromkeys(["features", "first", "recent"], features)
            | dict(zip(network.template_names, template)),
        }
        self.tensors = {
            name: bundle.Tensor(tuple(value.shape), kind)
            for kind, values in kinds.items()
            for name, value in values.items()
        }
