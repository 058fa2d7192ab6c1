# From the repository's root: docker build -f deploy/Dockerfile -t pabal .
FROM python:3.11-slim AS build
WORKDIR /build
COPY constraints.txt pyproject.toml README.md ./
COPY src src
# http-ece has no wheel, but is pure Python and needs no compiler.
RUN python -m venv --without-pip /opt/pabal \
    && pip --python /opt/pabal/bin/python install --no-cache-dir --only-binary :all: \
        --no-binary http-ece --constraint constraints.txt ".[msk]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin pabal \
    && install -d -o pabal -g pabal -m 700 /var/lib/pabal
COPY --from=build /opt/pabal /opt/pabal
# PABAL_REQUIRE_DATA_DIR refuses the embedded default until data_dir names a volume.
ENV PATH=/opt/pabal/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    PABAL_LISTEN=0.0.0.0:8080 \
    PABAL_REQUIRE_DATA_DIR=1
# pabal.toml is read from here. It is root's, so a relative data_dir fails rather than vanishes.
WORKDIR /etc/pabal
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h, sys; c = h.HTTPConnection('127.0.0.1:8080'); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["pabal"]
CMD ["serve"]
