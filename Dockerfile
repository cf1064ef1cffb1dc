# Serves an export, with no PyTorch in the image. It has not been built or run: see docs/serving.md.
FROM python:3.12-slim

WORKDIR /foveal
COPY pyproject.toml README.md LICENSE ./
# An export needs none of the libraries that train or trace a model.
RUN python -c "import re, tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; \
needed = project['dependencies'] + extras['serve'] + extras['onnx'] + extras['openvino']; \
unused = r'(foveal|huggingface_hub|onnx|onnxscript|timm|tokenizers|torch|torchvision)[>[]'; \
print(*(line for line in needed if not re.match(unused, line)), sep='\n')" > requirements.txt \
    && pip install --no-cache-dir -r requirements.txt
COPY src src
RUN pip install --no-cache-dir --no-deps . && useradd --create-home foveal

USER foveal
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["foveal", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
