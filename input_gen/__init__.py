"""Builds fast, reproducible `input_fn`s for estimator models from specs and a data source."""

from input_gen import modeling, testing
from input_gen.engine.columns.collate import Ragged
from input_gen.errors import DataError, GateError, SpecError
from input_gen.formats.arrays.generator import ArrayInputGenerator
from input_gen.formats.dataset_map.generator import DatasetMapInputGenerator
from input_gen.formats.images.generator import ImageFolderInputGenerator
from input_gen.formats.indexed.generator import IndexedInputGenerator
from input_gen.formats.mixture.generator import MixtureInputGenerator
from input_gen.formats.python.generator import GeneratorInputGenerator
from input_gen.formats.records.generator import FilePatternInputGenerator
from input_gen.formats.records.writer import write_records
from input_gen.formats.synthetic.generator import ConstantInputGenerator, RandomInputGenerator
from input_gen.formats.tables.generator import TableInputGenerator
from input_gen.formats.tar.generator import WebDatasetInputGenerator
from input_gen.formats.tfds.generator import TFDSInputGenerator
from input_gen.generator import InputGenerator
from input_gen.inspection.analysis import Analysis, analyze
from input_gen.inspection.profile import profile
from input_gen.inspection.show import as_dataframe, show
from input_gen.inspection.summarize import infer_specs, summarize
from input_gen.inspection.validate import validate
from input_gen.order.shares import Shard
from input_gen.registry import create, register, registered
from input_gen.specs.feature_spec import FeatureSpec
from input_gen.specs.files import load_specs, save_specs
from input_gen.specs.fit import MaskOf, RandomResizedCrop, Resize
from input_gen.tf.compress import create_compress_fn, create_decompress_fn
from input_gen.tf.foreign import specs_from
from input_gen.tf.service import DataService
from input_gen.training.contract.checks import DataChecks
from input_gen.training.estimator import load_estimator
from input_gen.training.export import export
from input_gen.training.gate.gate import Gate
from input_gen.training.model import Model
from input_gen.training.periods.rewind import rewind
from input_gen.training.predict import predict
from input_gen.training.train_eval import train_eval
from input_gen.transforms.bucket import Bucket
from input_gen.transforms.filter import Filter
from input_gen.transforms.flat_map import FlatMap
from input_gen.transforms.group import Group
from input_gen.transforms.join import Join
from input_gen.transforms.map import Map
from input_gen.transforms.pack import Pack
from input_gen.transforms.py_map import PyMap
from input_gen.transforms.sample import Sample
from input_gen.transforms.split import Split
from input_gen.transforms.transform import Transform
from input_gen.transforms.windows import Windows

__all__ = [
    "Analysis",
    "ArrayInputGenerator",
    "Bucket",
    "ConstantInputGenerator",
    "DataChecks",
    "DataError",
    "DataService",
    "DatasetMapInputGenerator",
    "FeatureSpec",
    "FilePatternInputGenerator",
    "Filter",
    "FlatMap",
    "Gate",
    "GateError",
    "GeneratorInputGenerator",
    "Group",
    "ImageFolderInputGenerator",
    "IndexedInputGenerator",
    "InputGenerator",
    "Join",
    "Map",
    "MaskOf",
    "MixtureInputGenerator",
    "Model",
    "Pack",
    "PyMap",
    "Ragged",
    "RandomInputGenerator",
    "RandomResizedCrop",
    "Resize",
    "Sample",
    "Shard",
    "SpecError",
    "Split",
    "TFDSInputGenerator",
    "TableInputGenerator",
    "Transform",
    "WebDatasetInputGenerator",
    "Windows",
    "analyze",
    "as_dataframe",
    "create",
    "create_compress_fn",
    "create_decompress_fn",
    "export",
    "infer_specs",
    "load_estimator",
    "load_specs",
    "modeling",
    "predict",
    "profile",
    "register",
    "registered",
    "rewind",
    "save_specs",
    "show",
    "specs_from",
    "summarize",
    "testing",
    "train_eval",
    "validate",
    "write_records",
]
