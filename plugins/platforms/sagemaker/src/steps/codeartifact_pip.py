"""Runs pip with these arguments against the CodeArtifact repository in CA_REPOSITORY_ARN.

The token goes to pip in a variable, since arguments show in logs and process listings.
"""

import importlib
import os
import re
import sys
from urllib.parse import quote, urlsplit

ARN = re.compile(r"arn:[^:]+:codeartifact:([^:]+):([^:]+):repository/([^/]+)/(.+)")


def index_url(arn: str) -> str:
    match = ARN.fullmatch(arn)
    if match is None:
        raise ValueError(f"{arn!r} is not the ARN of a CodeArtifact repository")
    region, owner, domain, repository = match.groups()
    client = importlib.import_module("boto3").client("codeartifact", region_name=region)
    where = {"domain": domain, "domainOwner": owner}
    token = client.get_authorization_token(**where)["authorizationToken"]
    reply = client.get_repository_endpoint(repository=repository, format="pypi", **where)
    url = urlsplit(reply["repositoryEndpoint"])
    return f"{url.scheme}://aws:{quote(token, safe='')}@{url.netloc}{url.path.rstrip('/')}/simple/"


if __name__ == "__main__":
    try:
        os.environ["PIP_INDEX_URL"] = index_url(os.environ["CA_REPOSITORY_ARN"])
    except Exception as error:  # boto3's errors have no common base.
        sys.exit(f"CA_REPOSITORY_ARN: {error}")
    os.execv(sys.executable, [sys.executable, "-m", "pip", *sys.argv[1:]])
