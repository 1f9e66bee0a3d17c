"""POSTing JSON to a URL of the shop's: a bounded number of calls at once, each with a deadline."""

import contextlib
import functools
import itertools
import queue
import ssl
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from http.cookiejar import DefaultCookiePolicy
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth

from common.startup.logs import without_secrets

ANSWER_BYTES_READ = 64 * 1024  # An answer is read only so that its connection can be used again.


class Post(NamedTuple):
    id: int
    body: bytes
    headers: Mapping[str, str] = {}
    method: str = "POST"


class PostResult(NamedTuple):
    id: int
    error: str | None  # None after a 2xx.
    status: int | None = None  # None if there was no answer.
    retry_after: float | None = None  # In seconds, if the answer has a valid Retry-After header.


def post_all(url: str, posts: Iterable[Post], *, parallel: int, seconds: float) -> Iterator[PostResult]:
    """Each post's result as it ends. The next one is taken from `posts` only when there is room for it.

    A socket's timeout bounds neither a name look-up nor a trickling answer, so each post has a thread, which is
    left behind at its deadline.
    """
    session = _session(url, parallel)
    posts = iter(posts)
    ended: queue.SimpleQueue[PostResult] = queue.SimpleQueue()
    deadlines: dict[int, float] = {}

    def make(post: Post) -> None:
        ended.put(_post(session, url, post, seconds))

    while True:
        for post in itertools.islice(posts, parallel - len(deadlines)):
            deadlines[post.id] = time.monotonic() + seconds
            threading.Thread(target=make, args=[post], name="webhook", daemon=True).start()
        if not deadlines:
            return
        oldest, deadline = next(iter(deadlines.items()))
        try:
            result = ended.get(timeout=max(0, deadline - time.monotonic()))
        except queue.Empty:
            result = PostResult(oldest, _too_slow(seconds))
        if deadlines.pop(result.id, None):
            yield result


@functools.cache
def _session(url: str, connections: int) -> requests.Session:
    session = requests.Session()
    session.headers.update({"Content-Type": "application/json", "User-Agent": "seckill"})
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # Threads cannot share a changing jar.
    session.mount(f"{urlsplit(url).scheme}://", HTTPAdapter(pool_maxsize=connections))
    session.trust_env = False  # Or it would search the environment for each call, and ~/.netrc too.
    session.proxies = requests.utils.get_environ_proxies(url)
    session.verify = ssl.get_default_verify_paths().cafile or True  # The system's CAs, or SSL_CERT_FILE.
    # A followed redirect would become a GET without the body, and its 200 would pass for delivery.
    session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
    parts = urlsplit(url)
    if parts.username or parts.password:  # As bytes, since requests would refuse what is not Latin-1.
        session.auth = HTTPBasicAuth(unquote_to_bytes(parts.username or ""), unquote_to_bytes(parts.password or ""))
    return session


def _post(session: requests.Session, url: str, post: Post, seconds: float) -> PostResult:
    deadline = time.monotonic() + seconds
    try:
        answer = session.request(post.method, url, data=post.body, headers=post.headers, timeout=seconds, stream=True)
    except requests.Timeout:
        return PostResult(post.id, _too_slow(seconds))
    except (OSError, urllib3.exceptions.HTTPError) as error:
        return PostResult(post.id, without_secrets(_first_cause(error)))
    with answer, contextlib.suppress(OSError, urllib3.exceptions.HTTPError):
        while time.monotonic() < deadline and answer.raw.tell() < ANSWER_BYTES_READ and answer.raw.read1(8192):
            pass
    if 200 <= answer.status_code < 300:
        return PostResult(post.id, None, answer.status_code)
    return PostResult(post.id, f"HTTP {answer.status_code}", answer.status_code, _retry_after(answer))


def _retry_after(answer: requests.Response) -> float | None:
    """The header holds either seconds or a date."""
    try:
        return urllib3.Retry().parse_retry_after(answer.headers["Retry-After"])
    except (KeyError, ValueError, OverflowError, urllib3.exceptions.InvalidHeader):
        return None


def _too_slow(seconds: float) -> str:
    return f"no answer within {seconds:g} s"


def _first_cause(error: BaseException) -> str:
    """The errors wrapped around it quote the URL's path, which is often the only credential."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return f"{type(error).__name__}: {error}".encode("unicode_escape").decode()[:200]  # It may quote the answer.
