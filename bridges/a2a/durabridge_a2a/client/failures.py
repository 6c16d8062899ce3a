"""What a failed request to an agent proves. The SDK raises its own error, with the HTTP library's as the cause."""

from typing import Final

import httpx
from a2a.client.errors import A2AClientError
from a2a.utils import errors
from a2a.utils.signing import SignatureVerificationError

from durabridge.drivers import InDoubt, Refusal, Unreachable
from durabridge.drivers.errors import Away
from durabridge_a2a.client.connection import Endpoint, http_status, is_passing
from durabridge_a2a.client.foreign_cards import UnusableCard

_REFUSALS: Final = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidParamsError,
    errors.InvalidRequestError,
    errors.JSONParseError,
    errors.MethodNotFoundError,
    errors.TaskNotCancelableError,
    errors.TaskNotFoundError,
    errors.UnsupportedOperationError,
    errors.VersionNotSupportedError,
    SignatureVerificationError,
    UnusableCard,
)


def explain(error: Exception, endpoint: Endpoint) -> Refusal | Unreachable | InDoubt:
    cause = error if isinstance(error, httpx.HTTPError) else error.__cause__
    response = cause.response if isinstance(cause, httpx.HTTPStatusError) else None
    retry_after = response.headers.get("retry-after") if response else None
    said = str(error) or type(error).__name__
    if response and not _is_agents_own(error):
        said = f"HTTP {response.status_code} {response.reason_phrase}"
    if isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
        return Unreachable(f"No connection to {endpoint.url}: {str(cause) or type(cause).__name__}")
    if http_status(cause) == 429:
        return Unreachable(f"{endpoint.url} is busy: {said}", retry_after)
    no_reply = f"{endpoint.url} gave no usable reply: {said}"
    if is_passing(cause):
        return Away(no_reply, retry_after)
    if isinstance(error, errors.MethodNotFoundError):  # a card of 0.1 names no version, so this is the first sign
        return Refusal(f"{error} (The agent may speak A2A 0.1, or another version than its card says.)")
    if isinstance(error, _REFUSALS):
        return Refusal(said)
    if response and response.is_client_error:
        return _refusal(response, endpoint)
    if response and response.has_redirect_location:
        return InDoubt(f"{_status_line(response)}, which points to {response.headers['location']}.")
    advice = error.data if isinstance(error, errors.A2AError) else None
    if isinstance(advice, dict) and advice.get("retryable"):
        return Away(no_reply, advice.get("retryAfterSeconds"))
    return InDoubt(no_reply)


def _is_agents_own(error: Exception) -> bool:
    return isinstance(error, errors.A2AError) and not isinstance(error, A2AClientError)


def _refusal(response: httpx.Response, endpoint: Endpoint) -> Refusal:
    status, detail = response.status_code, f"{_status_line(response)}."
    message = f"The agent refused the request with HTTP {status}."
    if status == 401:
        message += " Credentials go only to the origin that you gave, so its card must name that one."
    if status == 413 and response.is_stream_consumed:
        detail += f" {response.text[:300]}"
    if status in (401, 403) and not endpoint.shares_origin(response.url):
        return Refusal(message, f"{detail} The card names that server, and credentials go only to the one in the URL.")
    return Refusal(message, detail, wants_credentials=status in (401, 403))


def _status_line(response: httpx.Response) -> str:
    return f"HTTP {response.status_code} {response.reason_phrase} from {response.url}"
