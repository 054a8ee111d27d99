"""The package and its dependencies. BUILD_NOTES.md gives the reason for each bound."""

import pathlib

from setuptools import find_packages, setup

METADATA = ["tensorflow-metadata>=1.13,<1.18", "tensorboard<2.22; python_version < '3.11'"]

setup(
    name="input-gen",
    version="0.4.0",
    description="Fast, exact input_fns for estimator models, on today's TensorFlow",
    long_description=pathlib.Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.10,<3.14",
    packages=[
        *find_packages(include=["input_gen", "input_gen.*"]),
        "input_gen_models",
        "input_gen_models.configs",
        "input_gen_models.table",
    ],
    py_modules=["input_gen_launcher"],
    package_dir={"input_gen_models": "models", "input_gen_models.configs": "configs"},
    package_data={
        "input_gen": ["py.typed"],
        "input_gen_models": ["census/*", "fashion_mnist/*"],
        "input_gen_models.configs": ["*.gin"],
    },
    install_requires=[
        "absl-py>=1.0",
        "boto3>=1.34",
        "cloudpickle>=3.0",
        "fastcrc>=0.5",
        "filelock>=4.1",
        "gin-config>=0.5,<0.6",
        "google-auth[requests]>=2.30",
        "isal>=1.7",
        "numpy>=1.23.5,<2.6",
        "obstore>=0.11.1",
        "opencv-python-headless>=4.10",
        "pillow>=9.0",
        "platformdirs>=3.0",
        "psutil>=5.9",
        "pyarrow>=25,<26",
        "tensorboard>=2.15",
        "tensorflow>=2.15.1,!=2.20.*,<2.23",
        "tensorflow-estimator==2.15.0",
        "tf-keras>=2.15.1,<2.23",
        "tf-slim>=1.1",
        "tqdm>=4.60",
        "tzdata",
    ],
    extras_require={
        "tf215": ["tensorflow==2.15.1", "tf-keras==2.15.1"],
        "gpu": ["tensorflow[and-cuda]"],
        "tfds": ["tensorflow-datasets>=4.9.10", *METADATA, "importlib-resources"],
        "delta": ["deltalake>=1.7; python_version >= '3.11'"],
        "iceberg": ["pyiceberg>=0.12,<0.13"],
        "tfx": METADATA,
        "show": ["matplotlib>=3.6", "pandas>=1.5"],
        "test": [
            "albumentations",
            "deepctr==0.9.4",
            "flask",
            "flask-cors",
            "google-crc32c",
            "hypothesis",
            "moto[s3]",
            "mypy",
            "pyiceberg[sql-sqlite,pyiceberg-core]",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-learn",
            "setuptools",
            "soundfile",
            "tokenizers<1",
        ],
    },
    entry_points={
        "console_scripts": ["input-gen = input_gen_launcher:main"],
        "input_gen.presets": ["input_gen_models = input_gen_models.configs"],
    },
)
