"""What a graph's numbers cannot say: its class names and its score threshold.

They go from the weights into the ONNX file's `metadata_props`, and from there into a plan's sidecar.
"""

import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, Field, Json, ValidationError

from helpers.errors import InputError
from helpers.solov2.model.network import SOLOv2


class Metadata(BaseModel):
    classes: Json[Annotated[tuple[str, ...], Field(min_length=1)]] | None = Field(
        None, alias="trtlab.classes"
    )
    score_threshold: float | None = Field(None, alias="trtlab.score_threshold", ge=0, le=1)


def metadata_props(model: SOLOv2) -> dict[str, str]:
    return {
        "trtlab.classes": json.dumps(model.config.classes),
        "trtlab.score_threshold": str(model.score_threshold),
    }


def parse_metadata(props: Mapping[str, str], source: object) -> Metadata:
    try:
        return Metadata.model_validate(props)
    except ValidationError as error:
        raise InputError(
            f"{source} has a damaged {error.errors()[0]['loc'][0]}. Export the model and build it again."
        ) from error
