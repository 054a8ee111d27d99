"""The credentials that `obstore` does not find by itself."""

import datetime
import json
import os
import pathlib
from collections.abc import Callable
from typing import Any

_KNOWN_TO_OBSTORE = ("service_account", "authorized_user")
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def of_an_aws_profile() -> tuple[Any, str | None]:
    """A provider and a region. `obstore` knows the environment and a role, but not `~/.aws`."""
    names = ("AWS_PROFILE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")
    has_profiles = any(map(os.environ.get, names)) or os.path.isdir(os.path.expanduser("~/.aws"))
    if os.environ.get("AWS_ACCESS_KEY_ID") or not has_profiles:
        return None, None
    import boto3
    from botocore.credentials import RefreshableCredentials
    from obstore.auth.boto3 import Boto3CredentialProvider

    session = boto3.Session()
    found = session.get_credentials()
    if found is None:
        return None, None
    if isinstance(found, RefreshableCredentials):
        # Only boto3 knows when they expire. It keeps them until then, so each request asks it.
        return Boto3CredentialProvider(session, ttl=datetime.timedelta()), session.region_name
    return Boto3CredentialProvider(session), session.region_name


def of_googles_file() -> Callable[[], Any] | None:
    """A provider, if the application default credentials are of a type that `obstore` refuses."""
    usual = os.environ.get("CLOUDSDK_CONFIG") or os.path.expanduser("~/.config/gcloud")
    given = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    path = pathlib.Path(given or os.path.join(usual, "application_default_credentials.json"))
    if not path.is_file():
        return None
    import google.auth.credentials
    import google.auth.exceptions
    from google.auth.transport.requests import Request

    try:
        if json.loads(path.read_bytes()).get("type") in _KNOWN_TO_OBSTORE:
            return None
        # Given the scope at once, it would ask another service for the project's name.
        found, _ = google.auth.load_credentials_from_file(str(path))
    except (ValueError, AttributeError, google.auth.exceptions.GoogleAuthError) as error:
        raise PermissionError(f"{path} holds no usable credentials: {error}") from None
    credentials = google.auth.credentials.with_scopes_if_required(found, [_SCOPE])

    def provide() -> Any:
        if not credentials.valid:
            credentials.refresh(Request())
        expiry = credentials.expiry and credentials.expiry.replace(tzinfo=datetime.timezone.utc)
        return {"token": credentials.token, "expires_at": expiry}

    return provide
