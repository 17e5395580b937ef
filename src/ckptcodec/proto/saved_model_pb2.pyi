from ckptcodec.proto import graph_pb2 as _graph_pb2
from ckptcodec.proto import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SavedModel(_message.Message):
    __slots__ = ("meta_graphs",)
    META_GRAPHS_FIELD_NUMBER: _ClassVar[int]
    meta_graphs: _containers.RepeatedCompositeFieldContainer[MetaGraphDef]
    def __init__(self, meta_graphs: _Optional[_Iterable[_Union[MetaGraphDef, _Mapping]]] = ...) -> None: ...

class MetaGraphDef(_message.Message):
    __slots__ = ("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def", "asset_file_def", "object_graph_def")
    class Info(_message.Message):
        __slots__ = ("tags", "tensorflow_version")
        TAGS_FIELD_NUMBER: _ClassVar[int]
        TENSORFLOW_VERSION_FIELD_NUMBER: _ClassVar[int]
        tags: _containers.RepeatedScalarFieldContainer[str]
        tensorflow_version: str
        def __init__(self, tags: _Optional[_Iterable[str]] = ..., tensorflow_version: _Optional[str] = ...) -> None: ...
    class Saver(_message.Message):
        __slots__ = ("restore_op_name",)
        RESTORE_OP_NAME_FIELD_NUMBER: _ClassVar[int]
        restore_op_name: str
        def __init__(self, restore_op_name: _Optional[str] = ...) -> None: ...
    class Collection(_message.Message):
        __slots__ = ("node_list", "bytes_list")
        class Items(_message.Message):
            __slots__ = ("value",)
            VALUE_FIELD_NUMBER: _ClassVar[int]
            value: _containers.RepeatedScalarFieldContainer[bytes]
            def __init__(self, value: _Optional[_Iterable[bytes]] = ...) -> None: ...
        NODE_LIST_FIELD_NUMBER: _ClassVar[int]
        BYTES_LIST_FIELD_NUMBER: _ClassVar[int]
        node_list: MetaGraphDef.Collection.Items
        bytes_list: MetaGraphDef.Collection.Items
        def __init__(self, node_list: _Optional[_Union[MetaGraphDef.Collection.Items, _Mapping]] = ..., bytes_list: _Optional[_Union[MetaGraphDef.Collection.Items, _Mapping]] = ...) -> None: ...
    class Asset(_message.Message):
        __slots__ = ("filename",)
        FILENAME_FIELD_NUMBER: _ClassVar[int]
        filename: str
        def __init__(self, filename: _Optional[str] = ...) -> None: ...
    class CollectionDefEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: MetaGraphDef.Collection
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[MetaGraphDef.Collection, _Mapping]] = ...) -> None: ...
    class SignatureDefEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SignatureDef
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SignatureDef, _Mapping]] = ...) -> None: ...
    META_INFO_DEF_FIELD_NUMBER: _ClassVar[int]
    GRAPH_DEF_FIELD_NUMBER: _ClassVar[int]
    SAVER_DEF_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_DEF_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_DEF_FIELD_NUMBER: _ClassVar[int]
    ASSET_FILE_DEF_FIELD_NUMBER: _ClassVar[int]
    OBJECT_GRAPH_DEF_FIELD_NUMBER: _ClassVar[int]
    meta_info_def: MetaGraphDef.Info
    graph_def: _graph_pb2.GraphDef
    saver_def: MetaGraphDef.Saver
    collection_def: _containers.MessageMap[str, MetaGraphDef.Collection]
    signature_def: _containers.MessageMap[str, SignatureDef]
    asset_file_def: _containers.RepeatedCompositeFieldContainer[MetaGraphDef.Asset]
    object_graph_def: SavedObjectGraph
    def __init__(self, meta_info_def: _Optional[_Union[MetaGraphDef.Info, _Mapping]] = ..., graph_def: _Optional[_Union[_graph_pb2.GraphDef, _Mapping]] = ..., saver_def: _Optional[_Union[MetaGraphDef.Saver, _Mapping]] = ..., collection_def: _Optional[_Mapping[str, MetaGraphDef.Collection]] = ..., signature_def: _Optional[_Mapping[str, SignatureDef]] = ..., asset_file_def: _Optional[_Iterable[_Union[MetaGraphDef.Asset, _Mapping]]] = ..., object_graph_def: _Optional[_Union[SavedObjectGraph, _Mapping]] = ...) -> None: ...

class VariableDef(_message.Message):
    __slots__ = ("variable_name",)
    VARIABLE_NAME_FIELD_NUMBER: _ClassVar[int]
    variable_name: str
    def __init__(self, variable_name: _Optional[str] = ...) -> None: ...

class SignatureDef(_message.Message):
    __slots__ = ("inputs", "outputs", "method_name")
    class Tensor(_message.Message):
        __slots__ = ("name", "dtype", "tensor_shape")
        NAME_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        TENSOR_SHAPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        dtype: _tensor_pb2.DataType
        tensor_shape: _tensor_pb2.TensorShapeProto
        def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., tensor_shape: _Optional[_Union[_tensor_pb2.TensorShapeProto, _Mapping]] = ...) -> None: ...
    class InputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SignatureDef.Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SignatureDef.Tensor, _Mapping]] = ...) -> None: ...
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SignatureDef.Tensor
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SignatureDef.Tensor, _Mapping]] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    METHOD_NAME_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.MessageMap[str, SignatureDef.Tensor]
    outputs: _containers.MessageMap[str, SignatureDef.Tensor]
    method_name: str
    def __init__(self, inputs: _Optional[_Mapping[str, SignatureDef.Tensor]] = ..., outputs: _Optional[_Mapping[str, SignatureDef.Tensor]] = ..., method_name: _Optional[str] = ...) -> None: ...

class SavedObjectGraph(_message.Message):
    __slots__ = ("nodes", "concrete_functions")
    class Child(_message.Message):
        __slots__ = ("node_id", "local_name")
        NODE_ID_FIELD_NUMBER: _ClassVar[int]
        LOCAL_NAME_FIELD_NUMBER: _ClassVar[int]
        node_id: int
        local_name: str
        def __init__(self, node_id: _Optional[int] = ..., local_name: _Optional[str] = ...) -> None: ...
    class UserObject(_message.Message):
        __slots__ = ("identifier", "metadata")
        IDENTIFIER_FIELD_NUMBER: _ClassVar[int]
        METADATA_FIELD_NUMBER: _ClassVar[int]
        identifier: str
        metadata: str
        def __init__(self, identifier: _Optional[str] = ..., metadata: _Optional[str] = ...) -> None: ...
    class Function(_message.Message):
        __slots__ = ("concrete_functions",)
        CONCRETE_FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
        concrete_functions: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, concrete_functions: _Optional[_Iterable[str]] = ...) -> None: ...
    class Variable(_message.Message):
        __slots__ = ("trainable",)
        TRAINABLE_FIELD_NUMBER: _ClassVar[int]
        trainable: bool
        def __init__(self, trainable: bool = ...) -> None: ...
    class Constant(_message.Message):
        __slots__ = ("operation",)
        OPERATION_FIELD_NUMBER: _ClassVar[int]
        operation: str
        def __init__(self, operation: _Optional[str] = ...) -> None: ...
    class Object(_message.Message):
        __slots__ = ("children", "user_object", "function", "variable", "constant")
        CHILDREN_FIELD_NUMBER: _ClassVar[int]
        USER_OBJECT_FIELD_NUMBER: _ClassVar[int]
        FUNCTION_FIELD_NUMBER: _ClassVar[int]
        VARIABLE_FIELD_NUMBER: _ClassVar[int]
        CONSTANT_FIELD_NUMBER: _ClassVar[int]
        children: _containers.RepeatedCompositeFieldContainer[SavedObjectGraph.Child]
        user_object: SavedObjectGraph.UserObject
        function: SavedObjectGraph.Function
        variable: SavedObjectGraph.Variable
        constant: SavedObjectGraph.Constant
        def __init__(self, children: _Optional[_Iterable[_Union[SavedObjectGraph.Child, _Mapping]]] = ..., user_object: _Optional[_Union[SavedObjectGraph.UserObject, _Mapping]] = ..., function: _Optional[_Union[SavedObjectGraph.Function, _Mapping]] = ..., variable: _Optional[_Union[SavedObjectGraph.Variable, _Mapping]] = ..., constant: _Optional[_Union[SavedObjectGraph.Constant, _Mapping]] = ...) -> None: ...
    class ConcreteFunction(_message.Message):
        __slots__ = ("bound_inputs", "canonicalized_input_signature")
        BOUND_INPUTS_FIELD_NUMBER: _ClassVar[int]
        CANONICALIZED_INPUT_SIGNATURE_FIELD_NUMBER: _ClassVar[int]
        bound_inputs: _containers.RepeatedScalarFieldContainer[int]
        canonicalized_input_signature: StructuredValue
        def __init__(self, bound_inputs: _Optional[_Iterable[int]] = ..., canonicalized_input_signature: _Optional[_Union[StructuredValue, _Mapping]] = ...) -> None: ...
    class ConcreteFunctionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: SavedObjectGraph.ConcreteFunction
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[SavedObjectGraph.ConcreteFunction, _Mapping]] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    CONCRETE_FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[SavedObjectGraph.Object]
    concrete_functions: _containers.MessageMap[str, SavedObjectGraph.ConcreteFunction]
    def __init__(self, nodes: _Optional[_Iterable[_Union[SavedObjectGraph.Object, _Mapping]]] = ..., concrete_functions: _Optional[_Mapping[str, SavedObjectGraph.ConcreteFunction]] = ...) -> None: ...

class StructuredValue(_message.Message):
    __slots__ = ("none_value", "float64_value", "int64_value", "string_value", "bool_value", "tensor_spec_value", "list_value", "tuple_value", "dict_value")
    class Empty(_message.Message):
        __slots__ = ()
        def __init__(self) -> None: ...
    class TensorSpec(_message.Message):
        __slots__ = ("name", "shape", "dtype")
        NAME_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        shape: _tensor_pb2.TensorShapeProto
        dtype: _tensor_pb2.DataType
        def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Union[_tensor_pb2.TensorShapeProto, _Mapping]] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ...) -> None: ...
    class Sequence(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedCompositeFieldContainer[StructuredValue]
        def __init__(self, values: _Optional[_Iterable[_Union[StructuredValue, _Mapping]]] = ...) -> None: ...
    class Mapping(_message.Message):
        __slots__ = ("fields",)
        class FieldsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: StructuredValue
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[StructuredValue, _Mapping]] = ...) -> None: ...
        FIELDS_FIELD_NUMBER: _ClassVar[int]
        fields: _containers.MessageMap[str, StructuredValue]
        def __init__(self, fields: _Optional[_Mapping[str, StructuredValue]] = ...) -> None: ...
    NONE_VALUE_FIELD_NUMBER: _ClassVar[int]
    FLOAT64_VALUE_FIELD_NUMBER: _ClassVar[int]
    INT64_VALUE_FIELD_NUMBER: _ClassVar[int]
    STRING_VALUE_FIELD_NUMBER: _ClassVar[int]
    BOOL_VALUE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_SPEC_VALUE_FIELD_NUMBER: _ClassVar[int]
    LIST_VALUE_FIELD_NUMBER: _ClassVar[int]
    TUPLE_VALUE_FIELD_NUMBER: _ClassVar[int]
    DICT_VALUE_FIELD_NUMBER: _ClassVar[int]
    none_value: StructuredValue.Empty
    float64_value: float
    int64_value: int
    string_value: str
    bool_value: bool
    tensor_spec_value: StructuredValue.TensorSpec
    list_value: StructuredValue.Sequence
    tuple_value: StructuredValue.Sequence
    dict_value: StructuredValue.Mapping
    def __init__(self, none_value: _Optional[_Union[StructuredValue.Empty, _Mapping]] = ..., float64_value: _Optional[float] = ..., int64_value: _Optional[int] = ..., string_value: _Optional[str] = ..., bool_value: bool = ..., tensor_spec_value: _Optional[_Union[StructuredValue.TensorSpec, _Mapping]] = ..., list_value: _Optional[_Union[StructuredValue.Sequence, _Mapping]] = ..., tuple_value: _Optional[_Union[StructuredValue.Sequence, _Mapping]] = ..., dict_value: _Optional[_Union[StructuredValue.Mapping, _Mapping]] = ...) -> None: ...

class KerasMetadata(_message.Message):
    __slots__ = ("nodes",)
    class Object(_message.Message):
        __slots__ = ("node_id", "identifier", "metadata")
        NODE_ID_FIELD_NUMBER: _ClassVar[int]
        IDENTIFIER_FIELD_NUMBER: _ClassVar[int]
        METADATA_FIELD_NUMBER: _ClassVar[int]
        node_id: int
        identifier: str
        metadata: str
        def __init__(self, node_id: _Optional[int] = ..., identifier: _Optional[str] = ..., metadata: _Optional[str] = ...) -> None: ...
    NODES_FIELD_NUMBER: _ClassVar[int]
    nodes: _containers.RepeatedCompositeFieldContainer[KerasMetadata.Object]
    def __init__(self, nodes: _Optional[_Iterable[_Union[KerasMetadata.Object, _Mapping]]] = ...) -> None: ...
