# Build from the root of the repository:  docker build -f configs/Dockerfile -t tinylog:0.1.0 .

FROM python:3.11-slim AS build
# gcc compiles the record codec. Without a compiler, the codec would run as plain Python.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
WORKDIR /source
COPY pyproject.toml setup.py MANIFEST.in README.md constraints.txt ./
COPY tinylog_raft tinylog_raft
COPY cli cli
COPY benchmarks benchmarks
RUN python -m venv /opt/tinylog \
    && /opt/tinylog/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/tinylog /opt/tinylog
RUN useradd --uid 10001 --user-group --no-create-home tinylog \
    && install -d -o tinylog -g tinylog /var/lib/tinylog
USER 10001:10001
ENV PATH=/opt/tinylog/bin:$PATH TINYLOG_DATA_DIR=/var/lib/tinylog/data
VOLUME /var/lib/tinylog
EXPOSE 9092
ENTRYPOINT ["tinylog"]
CMD ["serve"]
