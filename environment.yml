name: tensorglass
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - numpy>=2.1
  - numba>=0.61
  - ml_dtypes>=0.5
  - matplotlib-base>=3.10
  - ipywidgets>=7.7
  - jupyterlab>=3.6
  - onnx>=1.22
  - onnxruntime>=1.23.2
  - pillow>=10.1
  - safetensors>=0.5
  - nbformat>=5.9
  - nbconvert-core>=7.10
  - tqdm>=4.66
  - psutil>=5.9.4
  - pip
  - pip:
      - --editable .
