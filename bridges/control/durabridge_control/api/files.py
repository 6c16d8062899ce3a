"""Uploads, and downloads of artifacts."""

from pydantic import Field
from pydantic_core import to_json
from starlette.types import ASGIApp

from durabridge.contract import DataPart, FilePart, InvalidInput, NotFound, TextPart
from durabridge_control import replies
from durabridge_control.api.endpoint import ApiCall, Endpoint, Model


class UploadQuery(Model):
    name: str = "file"


class Uploaded(Model):
    id: str = Field(description="Pass this as the value of a task's file parameter.")
    size: int


class DownloadQuery(Model):
    file: str | None = Field(default=None, description="Which file, if the artifact has several parts.")


async def upload_file(call: ApiCall) -> Uploaded:
    """Upload a file for a task to take. The body is the file itself, and Content-Type its media type."""
    media_type = call.request.headers.get("content-type", "application/octet-stream")
    if media_type.lower().startswith("multipart/form-data"):
        raise InvalidInput("Send the file itself as the body, not a form: curl --data-binary @file.")
    name = call.query(UploadQuery).name
    uploaded = await call.gateway.upload_pieces(call.identity, name, media_type, call.request.stream())
    return Uploaded(id=uploaded.id, size=uploaded.size)


async def download(call: ApiCall) -> ASGIApp:
    """Download an artifact."""
    name = call.request.path_params["name"]
    artifacts = (await call.gateway.get(call.identity, call.key)).content.artifacts
    wanted = call.query(DownloadQuery).file
    parts = (part for artifact in artifacts if artifact.name == name for part in artifact.parts)
    match next((part for part in parts if wanted in (None, getattr(part, "id", None))), None):
        case None:
            raise NotFound("Artifact not found")
        case TextPart(text):
            return replies.saved(name, text.encode())
        case DataPart(data):
            return replies.saved(name, to_json(data))
        case FilePart(url="") as file:
            return await replies.streamed(name, file.size, call.gateway.read_file(call.identity, call.key, file))
        case FilePart():  # a redirect would carry the caller's API key to that address
            raise NotFound("This file is not kept here. The task's view has its URL.")


ENDPOINTS = (
    Endpoint("POST", "/files", upload_file, 201, UploadQuery, "*/*", Uploaded),
    Endpoint("GET", "/{taskId}/artifacts/{name:path}", download, query=DownloadQuery, gives="application/octet-stream"),
)
