"""The API's description. Routes read their own bodies, to stop at the limit, so FastAPI cannot infer it."""

from typing import Any

import msgspec
from fastapi import FastAPI

from foveal.core.card import ModelCard
from foveal.labels.predictions import ImagePrediction
from foveal.serving.label_studio.backend import PreLabels, Setup, Tasks
from foveal.serving.middleware import Failure

_TYPES = (ModelCard, ImagePrediction, PreLabels, Setup, Tasks, Failure)
_FILE = {"type": "string", "format": "binary"}
_REFUSALS = {
    400: "The image is broken, or an option is wrong.",
    408: "The body stopped arriving.",
    413: "The request or its image is over a limit.",
    424: "Label Studio did not give an image.",
    503: "The queue is full.",
}


def _json(*types: type) -> dict[str, Any]:
    schemas = [{"$ref": f"#/components/schemas/{kind.__name__}"} for kind in types]
    return {"application/json": {"schema": {"anyOf": schemas} if schemas[1:] else schemas[0]}}


def _failures(causes: dict[int, str]) -> dict[str, Any]:
    return {str(status): {"description": cause, "content": _json(Failure)} for status, cause in causes.items()}


def _option(name: str, description: str, **schema: Any) -> dict[str, Any]:
    return {"name": name, "in": "query", "description": description, "schema": schema}


def describe(app: FastAPI, classes: tuple[str, ...], has_token: bool) -> None:
    """Completes the document that FastAPI made from the routes, and keeps."""
    document = app.openapi()
    paths, predict = document["paths"], document["paths"]["/predict"]["post"]
    _, schemas = msgspec.json.schema_components(_TYPES, ref_template="#/components/schemas/{name}")
    document["components"] = {"schemas": schemas}
    form = {"type": "object", "properties": {"image": _FILE}, "required": ["image"]}
    bodies = {"multipart/form-data": {"schema": form}, "application/octet-stream": {"schema": _FILE}, **_json(Tasks)}
    predict["requestBody"] = {"required": True, "content": bodies}
    predict["parameters"] = [
        _option("score", "The least score to report. By default, each class's.", type="number", minimum=0, maximum=1),
        _option("classes", "Report only these.", type="array", items={"type": "string", "enum": list(classes)}),
    ]
    predict["responses"]["200"]["content"] = _json(ImagePrediction, PreLabels)
    paths["/model"]["get"]["responses"]["200"]["content"] = _json(ModelCard)
    paths["/setup"]["post"]["requestBody"] = {"required": True, "content": _json(Setup)}
    for methods in paths.values():
        for method, operation in methods.items():
            operation["responses"] |= _failures(_REFUSALS if method == "post" else {})
            operation["responses"] |= _failures({401: "The token is wrong.", 403: "The Host or Origin is foreign."})
    if has_token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"], paths["/health"]["get"]["security"] = [{"token": []}], []
