# One image for every process. From the repository's root:
#   docker build -f deploy/Dockerfile -t pressrun:0.1.0 .

FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/pressrun \
    && /opt/pressrun/bin/pip install --no-cache-dir --constraint requirements.lock .

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/pressrun pressrun \
    && install -d -o pressrun -g pressrun /data
COPY --from=build /opt/pressrun /opt/pressrun
ENV PATH=/opt/pressrun/bin:$PATH \
    PRESSRUN_HOME=/var/lib/pressrun
# A number, because Kubernetes cannot tell that a name is not root's.
USER 10001:10001
WORKDIR /data
# gRPC, the console, and metrics.
EXPOSE 7710 7711 7712
ENTRYPOINT ["pressrun"]
CMD ["up", "--host", "0.0.0.0"]
