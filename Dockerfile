FROM python:3.11-slim AS build

ENV PATH=/opt/venv/bin:$PATH \
    GUARD_PROXY_CACHE=/opt/model
WORKDIR /src
RUN python -m venv /opt/venv
COPY requirements.txt ./
RUN pip install --no-cache-dir -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY guard_proxy guard_proxy
ARG EXTRAS=redis,postgres
RUN pip install --no-cache-dir ".[$EXTRAS]"
# The encoders are downloaded into this stage. Only the int8 graphs that are built from them go into the image.
RUN guard-proxy check "Hello." \
    && python -c "from guard_proxy.models.builtin.embedder import load_embedder; load_embedder().embed(['Hello.'])" \
    && chmod -R a+rX /opt/model

FROM python:3.11-slim

ENV PATH=/opt/venv/bin:$PATH \
    GUARD_PROXY_CACHE=/var/lib/guard-proxy/cache/model \
    XDG_CACHE_HOME=/var/lib/guard-proxy/cache \
    XDG_DATA_HOME=/var/lib \
    XDG_STATE_HOME=/var/lib
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/model /opt/model
RUN useradd --uid 10001 --no-create-home guard && install -d -o guard -m 700 /var/lib/guard-proxy
USER 10001
VOLUME /var/lib/guard-proxy
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
# What a policy teaches is cached beside the built-in model, so the cache is on the volume and links to the image.
ENTRYPOINT ["sh", "-c", "mkdir -p $GUARD_PROXY_CACHE; ln -sf /opt/model/*/ $GUARD_PROXY_CACHE; exec guard-proxy \"$@\"", "sh"]
CMD ["serve", "--host", "0.0.0.0"]
