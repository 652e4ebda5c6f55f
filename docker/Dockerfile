# Build from the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t seqwire:cpu .
#   docker build -f docker/Dockerfile --target cuda -t seqwire:cuda .    # or --build-arg CUDA=13

FROM python:3.12-slim AS base
RUN useradd --uid 10001 --user-group --no-create-home seqwire \
    && install -d -o seqwire -g seqwire /var/cache/seqwire
RUN python -m venv /opt/seqwire
# On this address, the server starts only with tokens, client certificates or --insecure.
ENV PATH=/opt/seqwire/bin:$PATH \
    SEQWIRE_LISTEN=0.0.0.0:50051
EXPOSE 50051
HEALTHCHECK --interval=30s --timeout=15s --start-period=180s CMD ["seqwire", "status", "--health"]
ENTRYPOINT ["seqwire"]
CMD ["serve"]

FROM base AS cpu
RUN --mount=target=/source pip install --no-cache-dir "/source[server]"
ENV SEQWIRE_BACKEND=cpu
USER 10001:10001

# The extra brings CUDA's libraries, and the container runtime brings the driver.
FROM base AS cuda
ARG CUDA=12
RUN --mount=target=/source pip install --no-cache-dir "/source[cuda${CUDA}]"
ENV SEQWIRE_BACKEND=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUPY_CACHE_DIR=/var/cache/seqwire/cupy \
    CUDA_CACHE_PATH=/var/cache/seqwire/driver
VOLUME /var/cache/seqwire
USER 10001:10001
