"""Replies and failures, turned into dnspython's types."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Self

import dns.exception
import dns.message
import dns.name
import dns.resolver

from peerpick.dns.inquiry import Bogus, Declined
from peerpick.dns.link import Unanswered
from peerpick.dns.query import Query
from peerpick.dns.reply import Reply
from peerpick.dns.upstream import parse_upstream
from peerpick.errors import Suspect

_upstream = lru_cache(maxsize=1024)(parse_upstream)


class Answer(dns.resolver.Answer):
    """dnspython's `Answer`. Callers may be handed the same one, so treat it as read-only."""

    upstream: str
    """Who gave it, spelt as in the picker's ranking."""


class NoSuchName(dns.resolver.NXDOMAIN):
    """dnspython's `NXDOMAIN`, with the last denial as its `answer`."""

    answer: Answer

    @classmethod
    def of(cls, denials: Mapping[dns.name.Name, Answer]) -> Self:
        responses = {name: denial.response for name, denial in denials.items()}
        error = cls(qnames=list(denials), responses=responses)
        *_, error.answer = denials.values()
        return error


def answer_from(query: Query, reply: Reply, age: int) -> Answer:
    """Parsing costs more than all the rest of a lookup, so it is done once for each age."""
    if reply.parsed is None or reply.parsed[0] != age:
        response = dns.message.from_wire(reply.render(query, age))
        assert isinstance(response, dns.message.QueryMessage)
        asked, upstream = response.question[0], _upstream(reply.source)
        answer = Answer(
            asked.name, asked.rdtype, asked.rdclass, response, upstream.host, upstream.port
        )
        answer.upstream = reply.source
        reply.parsed = age, answer
    parsed: Answer = reply.parsed[1]
    return parsed


def check(query: Query, reply: Reply) -> None:
    """Send the query on to another upstream if dnspython cannot read this reply."""
    try:
        answer_from(query, reply, 0)
    except dns.exception.DNSException as error:
        raise Suspect(f"a malformed reply: {error}") from None


def error_from(query: Query, failure: Reply, seconds: float) -> dns.exception.DNSException:
    errors: list[dns.resolver.ErrorTuple] = []
    for peer, error in failure.errors.items():
        upstream, response = _upstream(peer), None
        if isinstance(error, Declined | Bogus):
            with suppress(dns.exception.DNSException):
                response = dns.message.from_wire(error.reply.render(query))
        # dnspython gives an error code as text, and any other cause as an exception.
        cause = error if isinstance(error, Exception) and response is None else str(error)
        errors.append((peer, upstream.scheme != "udp", upstream.port, cause, response))
    causes = failure.errors.values()
    if not causes or any(isinstance(error, TimeoutError | Unanswered) for error in causes):
        return dns.resolver.LifetimeTimeout(timeout=seconds, errors=errors)  # type: ignore[no-untyped-call]
    request = dns.message.from_wire(query.outgoing())
    return dns.resolver.NoNameservers(request=request, errors=errors)  # type: ignore[no-untyped-call]
