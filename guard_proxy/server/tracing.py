"""OpenTelemetry spans. Imported only where an OTLP endpoint is set; otherwise `traceparent` passes through as it is."""

import os
from collections.abc import Mapping

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_UNTRACED = ("/healthz", "/metrics", "/console")


class Tracing:
    """An exception's message, or that of its cause, may quote a prompt, so no span records one."""

    def __init__(self) -> None:
        resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "guard-proxy")})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("guard_proxy")
        self._propagator = TraceContextTextMapPropagator()

    def middleware(self, app: ASGIApp) -> ASGIApp:
        """A span for each request, a child of the client's and the parent of the upstream's."""

        async def traced(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http" or scope["path"].startswith(_UNTRACED):
                return await app(scope, receive, send)
            with self._tracer.start_as_current_span(
                scope["method"],
                self._propagator.extract(Headers(scope=scope)),
                SpanKind.SERVER,
                {"http.request.method": scope["method"]},
                record_exception=False,
                set_status_on_exception=False,
            ) as span:
                self._propagator.inject(MutableHeaders(scope=scope))

                async def noting_status(message: Message) -> None:
                    if message["type"] == "http.response.start":
                        _note_status(span, scope, message["status"])
                    await send(message)

                return await app(scope, receive, noting_status)

        return traced

    def screening(self) -> Span:
        return self._tracer.start_span("guard.decide", record_exception=False, set_status_on_exception=False)

    def describe(self, fields: Mapping[str, object]) -> None:
        """Put a decision's log fields on the request's span."""
        span = get_current_span()
        for name, value in fields.items():
            if isinstance(value, str | int | float | list):
                span.set_attribute(f"guard.{name}", value)

    def close(self) -> None:
        self._provider.shutdown()


def _note_status(span: Span, scope: Scope, status: int) -> None:
    span.set_attribute("http.response.status_code", status)
    if status >= 500:
        span.set_status(StatusCode.ERROR)
    if route := getattr(scope.get("route"), "path", None):
        span.update_name(f"{scope['method']} {route}")
        span.set_attribute("http.route", route)
