FROM python:3.12-slim

ENV NUMBA_CACHE_DIR=/opt/keepsight/kernels
ENV KEEPSIGHT_DATA_DIR=/data
ENV KEEPSIGHT_MODEL_DIR=/models
ENV KEEPSIGHT_HOST=0.0.0.0
ENV PYTHONUNBUFFERED=1

RUN useradd --uid 10001 --create-home keepsight && install -d -o keepsight /data /models /opt/keepsight/kernels

WORKDIR /opt/keepsight/source
# requirements-extras.txt adds CJK fonts and plots. requirements-deep.txt adds those and the deep profile.
ARG REQUIREMENTS=requirements.txt
COPY ${REQUIREMENTS} lock.txt
# The dependencies' test suites and ONNX Runtime's C library are never loaded.
RUN pip install --no-cache-dir --no-compile --only-binary=:all: --require-hashes -r lock.txt \
    && cd /usr/local/lib/python3.12/site-packages \
    && find . -type d -name tests -prune -exec rm -r {} + \
    && rm onnxruntime/capi/libonnxruntime.so.*

COPY . .
RUN pip install --no-cache-dir --no-deps .

WORKDIR /opt/keepsight
# The imports write bytecode for the modules in use, and compile the kernels for the build machine's CPU.
# On another CPU, the first start recompiles the kernels.
RUN python -c "import service.api.server, tracker.run, worker.celery_app" && chown -R keepsight kernels
USER 10001

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=5s --start-period=60s CMD ["python", "-c", \
    "import http.client, os; port = os.getenv('KEEPSIGHT_PORT', ''); \
connection = http.client.HTTPConnection('127.0.0.1', int(port) if port.isdigit() else 8000); \
connection.request('GET', '/healthz'); exit(connection.getresponse().status != 200)"]
CMD ["keepsight", "serve"]
