# MinIO has withdrawn its images from the default registry. This is the build that the tests use.
FROM mambaorg/micromamba:2
RUN micromamba install --yes --name base --channel conda-forge minio-server \
    && micromamba clean --all --yes
USER 0
RUN install -d -o "$MAMBA_USER" -g "$MAMBA_USER" /data
USER $MAMBA_USER
CMD ["minio", "server", "/data"]
