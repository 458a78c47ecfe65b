PYTHON ?= python3
DATA ?= ../shared/data/kermany
BIN := .venv/bin
# The packages of Kaggle's image, as pip's constraints. Without that file, the wheel is checked on those of .venv.
KAGGLE_VERSIONS ?= ../shared/kaggle-versions.txt
WHEEL_ENV := $(if $(wildcard $(KAGGLE_VERSIONS)),.venv-kaggle,.venv)

.PHONY: demo test lint wheel-check bench kaggle

demo: .venv/.installed
	$(BIN)/octkeras tune --backbone densenet201

test: .venv/.installed-test
	OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: .venv/.installed-test $(WHEEL_ENV)/.installed-test
	.ci/check-wheel $(WHEEL_ENV)

# TORCH_PYTHON names a Python that has timm, to time that too.
bench: .venv/.installed
	$(BIN)/python experiments/benchmarks/speed.py $(DATA) $(if $(TORCH_PYTHON),--torch-python $(TORCH_PYTHON)) $(BENCH)

# All that experiments/kaggle.ipynb needs with the internet off. Kaggle has TensorFlow, Keras and NumPy;
# a newer onnx would want a newer protobuf than TensorFlow came with.
kaggle: .venv/.installed
	$(BIN)/pip wheel --no-deps --wheel-dir dist/kaggle/wheels .
	for version in 3.12 3.13; do \
		$(BIN)/pip download --dest dist/kaggle/wheels --only-binary :all: --python-version $$version \
			--platform manylinux_2_28_x86_64 --platform manylinux_2_27_x86_64 --platform manylinux2014_x86_64 \
			--no-deps chardet keras-tuner nibabel kt-legacy 'onnx==1.18.*' onnxruntime opencv-python-headless \
			openpyxl et-xmlfile safetensors starlette anyio uvicorn h11 python-multipart || exit 1; \
	done
	$(BIN)/octkeras weights --out dist/kaggle/weights

.venv/.installed: setup.cfg
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/.installed-test: setup.cfg
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[test,devices,dicom,export,metaimage,ray,tensorboard]'
	touch $@ .venv/.installed

.venv-kaggle/.installed-test: setup.cfg $(KAGGLE_VERSIONS)
	test -d .venv-kaggle || $(PYTHON) -m venv .venv-kaggle
	sed -n '/^install_requires/,/^$$/s/^  *//p' setup.cfg > .venv-kaggle/requirements.txt
	.venv-kaggle/bin/pip install --quiet --no-compile -c $(KAGGLE_VERSIONS) -r .venv-kaggle/requirements.txt psutil pytest
	touch $@
