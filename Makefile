# Each target installs what it needs into .venv, then calls one command. `make` lists them.

JETSON ?= $(wildcard /etc/nv_tegra_release)
# A workstation's python3 may be too new for ONNX Runtime. A Jetson's is the only one with TensorRT.
PINNED := $(if $(JETSON),,$(shell command -v "python$$(cat .python-version)"))
PYTHON := $(if $(PINNED),$(notdir $(PINNED)),python3)
RUN := .venv/bin/python

# What users type is never expanded, by make or by the shell.
unexport PYTHON MODEL MODELS WEIGHTS PRECISION BACKEND CALIB DATA DATASET RESULTS STREAMS \
	RECIPE VAL STEPS OUTPUT SIZE SOAK NANOTRACK VITTRACK
quote = '$(subst ','\'',$(value $1))'
flag = $(if $(value $2),--$1=$(call quote,$2))

.PHONY: help setup demo test onnx engine bench eval train docker doctor
.NOTPARALLEL:

help:
	@echo 'make demo     render pair/, track it, write demo.mp4'
	@echo 'make engine   [MODEL=name|bundle] [WEIGHTS=file] [PRECISION=fp16|int8|fp32] [CALIB=directory]'
	@echo 'make onnx     [MODEL=name] [WEIGHTS=file] [CALIB=directory] [OUTPUT=directory]'
	@echo 'make bench    [MODELS=a,b] [DATA=pair] [SIZE=WxH] [SOAK=frames] [NANOTRACK=directory] [VITTRACK=file]'
	@echo 'make eval     [DATA=directory] [DATASET=name] [RESULTS=directory|zip] [MODEL=] [PRECISION=] [STREAMS=]'
	@echo 'make train    [DATA=directory] [RECIPE=name|file] [MODEL=] [WEIGHTS=] [VAL=] [STEPS=] [OUTPUT=]'
	@echo 'make doctor   check this machine and print a report'
	@echo 'make docker   build the image for this Jetson'
	@echo 'make test     lint, check types and import order, and run the tests'
	@echo 'make setup    install everything that this machine can use'

.venv/.has-%: setup.py scripts/setup.sh scripts/jetson-requirements.txt
	@sh scripts/setup.sh $(if $(JETSON),jetson,workstation) $* $(call quote,PYTHON)
	@touch $@

setup: .venv/.has-dev

demo: $(if $(JETSON),engine,.venv/.has-cpu)
	test -e pair || $(RUN) -m runtime.demo pair
	$(RUN) -m runtime.track --video pair --render demo.mp4 $(call flag,model,MODEL) $(call flag,precision,PRECISION)

test: .venv/.has-dev
ifeq ($(JETSON),)
	$(RUN) -m ruff check
	$(RUN) -m ruff format --check
	$(RUN) -m mypy
	.venv/bin/lint-imports --no-cache
endif
	$(RUN) -m pytest $(if $(JETSON),tests/runtime tests/calibration tests/engines tests/benchmarks)

EXPORT = $(RUN) -m export $(call flag,model,MODEL) $(call flag,weights,WEIGHTS) $(call flag,output,OUTPUT)
onnx: .venv/.has-export
	$(EXPORT) $(call flag,calib,CALIB)

ENGINE = $(RUN) -m engines $(call flag,precision,PRECISION) $(call flag,calib,CALIB)
ifeq ($(value WEIGHTS),)
engine: .venv/.has-engines
	$(ENGINE) $(call flag,model,MODEL)
else
engine: .venv/.has-export
	bundle=$$($(EXPORT) --print-folder) && $(ENGINE) --model="$$bundle"
endif

bench: .venv/.has-engines .venv/.has-benchmarks
	$(RUN) -m benchmarks.bench $(call flag,models,MODEL) $(call flag,models,MODELS) $(call flag,video,DATA) \
		$(call flag,size,SIZE) $(call flag,soak,SOAK) $(call flag,precision,PRECISION) $(call flag,output,OUTPUT) \
		$(call flag,nanotrack,NANOTRACK) $(call flag,vittrack,VITTRACK)

eval: .venv/.has-cpu .venv/.has-benchmarks
	$(RUN) -m benchmarks.evaluate $(call flag,dataset,DATASET) $(call flag,data,DATA) $(call flag,results,RESULTS) \
		$(call flag,model,MODEL) $(call flag,backend,BACKEND) $(call flag,precision,PRECISION) \
		$(call flag,streams,STREAMS) $(call flag,output,OUTPUT)

train: .venv/.has-train
	$(RUN) -m training $(call flag,recipe,RECIPE) $(call flag,model,MODEL) $(call flag,data,DATA) \
		$(call flag,val,VAL) $(call flag,weights,WEIGHTS) $(call flag,steps,STEPS) $(call flag,output,OUTPUT)

docker:
	sh docker/build.sh

# A setup that fails is what the doctor is for, so it runs on whichever Python there is.
doctor:
	-@$(MAKE) --no-print-directory .venv/.has-cpu
	$$(test -x $(RUN) && echo $(RUN) || echo python3) -m runtime.doctor
