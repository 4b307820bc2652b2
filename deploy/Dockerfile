# From the repository's root: docker build --file deploy/Dockerfile --tag millpond:0.1.0 .

FROM python:3.11-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels /source

FROM python:3.11-slim
# The chart's rayVersion must say the same.
ARG RAY_VERSION=2.61.0
# Not in a virtual environment: KubeRay starts Ray from a login shell, which resets PATH.
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir "$(echo /wheels/millpond-*.whl)[functions,ray,s3]" "ray==${RAY_VERSION}" \
    && useradd --uid 10001 --user-group --create-home millpond
USER 10001:10001
WORKDIR /home/millpond
ENV RAY_USAGE_STATS_ENABLED=0
CMD ["millpond", "doctor"]
