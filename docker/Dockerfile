# Build from the repository's root:  docker build -f docker/Dockerfile -t rbmlm .
# BASE is any image whose python3 is 3.11 or newer and has venv.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS build
RUN python3 -m venv /opt/rbmlm
COPY . /src
# The kernels fit the building machine's CPU. On another, the server compiles its own in /cache.
RUN /opt/rbmlm/bin/pip install --no-cache-dir --constraint /src/requirements.lock "/src[http]" \
    && RBMLM_KERNEL_DIR=/opt/rbmlm/kernels /opt/rbmlm/bin/rbmlm cache --compile

FROM ${BASE}
COPY --from=build /opt/rbmlm /opt/rbmlm
RUN install -d -o 10001 -g 0 -m 0775 /cache
# It listens beyond loopback, so it starts only with RBMLM_TOKEN_FILE, RBMLM_TLS_CLIENT_CA or
# RBMLM_NO_AUTH=1.
ENV PATH=/opt/rbmlm/bin:$PATH \
    RBMLM_KERNEL_DIR=/opt/rbmlm/kernels \
    RBMLM_CACHE_DIR=/cache \
    RBMLM_MODEL=/models/model.rbm \
    RBMLM_LISTEN=0.0.0.0:50051 \
    RBMLM_LOG_FORMAT=json
USER 10001
VOLUME /cache
EXPOSE 50051
# With TLS, the check needs RBMLM_TLS_CA, and in RBMLM_TLS_NAME a name that the certificate has.
HEALTHCHECK --interval=15s --timeout=10s --start-period=120s CMD ["rbmlm", "health"]
ENTRYPOINT ["rbmlm"]
CMD ["serve"]
