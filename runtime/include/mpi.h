/* The MPI of mpiwhy's included runtime: the whole of the MPI 5.0 standard ABI, for C and C++.
 * Every function links. One that the runtime lacks fails with MPI_ERR_UNSUPPORTED_OPERATION. */
#ifndef MPIWHY_MPI_H
#define MPIWHY_MPI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MPI_VERSION 5
#define MPI_SUBVERSION 0
#define MPI_ABI_VERSION 1
#define MPI_ABI_SUBVERSION 0

typedef intptr_t MPI_Aint;
typedef int64_t MPI_Offset, MPI_Count;

typedef struct {
    int MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal[5];
} MPI_Status;

/* ---- Handles ---- */

typedef struct MPI_ABI_Comm *MPI_Comm;
#define MPI_COMM_NULL ((MPI_Comm)0x100)
#define MPI_COMM_WORLD ((MPI_Comm)0x101)
#define MPI_COMM_SELF ((MPI_Comm)0x102)

typedef struct MPI_ABI_Group *MPI_Group;
#define MPI_GROUP_NULL ((MPI_Group)0x108)
#define MPI_GROUP_EMPTY ((MPI_Group)0x109)

typedef struct MPI_ABI_Request *MPI_Request;
#define MPI_REQUEST_NULL ((MPI_Request)0x180)

typedef struct MPI_ABI_Message *MPI_Message;
#define MPI_MESSAGE_NULL ((MPI_Message)0x128)
#define MPI_MESSAGE_NO_PROC ((MPI_Message)0x129)

typedef struct MPI_ABI_Info *MPI_Info;
#define MPI_INFO_NULL ((MPI_Info)0x130)
#define MPI_INFO_ENV ((MPI_Info)0x131)

typedef struct MPI_ABI_Errhandler *MPI_Errhandler;
#define MPI_ERRHANDLER_NULL ((MPI_Errhandler)0x140)
#define MPI_ERRORS_ARE_FATAL ((MPI_Errhandler)0x141)
#define MPI_ERRORS_ABORT ((MPI_Errhandler)0x142)
#define MPI_ERRORS_RETURN ((MPI_Errhandler)0x143)

typedef struct MPI_ABI_Win *MPI_Win;
#define MPI_WIN_NULL ((MPI_Win)0x110)

typedef struct MPI_ABI_File *MPI_File;
#define MPI_FILE_NULL ((MPI_File)0x118)

typedef struct MPI_ABI_Session *MPI_Session;
#define MPI_SESSION_NULL ((MPI_Session)0x120)

typedef struct MPI_ABI_Op *MPI_Op;
#define MPI_OP_NULL ((MPI_Op)0x20)
#define MPI_SUM ((MPI_Op)0x21)
#define MPI_MIN ((MPI_Op)0x22)
#define MPI_MAX ((MPI_Op)0x23)
#define MPI_PROD ((MPI_Op)0x24)
#define MPI_BAND ((MPI_Op)0x28)
#define MPI_BOR ((MPI_Op)0x29)
#define MPI_BXOR ((MPI_Op)0x2a)
#define MPI_LAND ((MPI_Op)0x30)
#define MPI_LOR ((MPI_Op)0x31)
#define MPI_LXOR ((MPI_Op)0x32)
#define MPI_MINLOC ((MPI_Op)0x38)
#define MPI_MAXLOC ((MPI_Op)0x39)
#define MPI_REPLACE ((MPI_Op)0x3c)
#define MPI_NO_OP ((MPI_Op)0x3d)

typedef struct MPI_ABI_Datatype *MPI_Datatype;
#define MPI_DATATYPE_NULL ((MPI_Datatype)0x200)
#define MPI_AINT ((MPI_Datatype)0x201)
#define MPI_COUNT ((MPI_Datatype)0x202)
#define MPI_OFFSET ((MPI_Datatype)0x203)
#define MPI_PACKED ((MPI_Datatype)0x207)
#define MPI_SHORT ((MPI_Datatype)0x208)
#define MPI_INT ((MPI_Datatype)0x209)
#define MPI_LONG ((MPI_Datatype)0x20a)
#define MPI_LONG_LONG ((MPI_Datatype)0x20b)
#define MPI_UNSIGNED_SHORT ((MPI_Datatype)0x20c)
#define MPI_UNSIGNED ((MPI_Datatype)0x20d)
#define MPI_UNSIGNED_LONG ((MPI_Datatype)0x20e)
#define MPI_UNSIGNED_LONG_LONG ((MPI_Datatype)0x20f)
#define MPI_FLOAT ((MPI_Datatype)0x210)
#define MPI_C_FLOAT_COMPLEX ((MPI_Datatype)0x212)
#define MPI_CXX_FLOAT_COMPLEX ((MPI_Datatype)0x213)
#define MPI_DOUBLE ((MPI_Datatype)0x214)
#define MPI_C_DOUBLE_COMPLEX ((MPI_Datatype)0x216)
#define MPI_CXX_DOUBLE_COMPLEX ((MPI_Datatype)0x217)
#define MPI_LOGICAL ((MPI_Datatype)0x218)
#define MPI_INTEGER ((MPI_Datatype)0x219)
#define MPI_REAL ((MPI_Datatype)0x21a)
#define MPI_COMPLEX ((MPI_Datatype)0x21b)
#define MPI_DOUBLE_PRECISION ((MPI_Datatype)0x21c)
#define MPI_DOUBLE_COMPLEX ((MPI_Datatype)0x21d)
#define MPI_CHARACTER ((MPI_Datatype)0x21e)
#define MPI_LONG_DOUBLE ((MPI_Datatype)0x220)
#define MPI_C_LONG_DOUBLE_COMPLEX ((MPI_Datatype)0x224)
#define MPI_CXX_LONG_DOUBLE_COMPLEX ((MPI_Datatype)0x225)
#define MPI_FLOAT_INT ((MPI_Datatype)0x228)
#define MPI_DOUBLE_INT ((MPI_Datatype)0x229)
#define MPI_LONG_INT ((MPI_Datatype)0x22a)
#define MPI_2INT ((MPI_Datatype)0x22b)
#define MPI_SHORT_INT ((MPI_Datatype)0x22c)
#define MPI_LONG_DOUBLE_INT ((MPI_Datatype)0x22d)
#define MPI_2REAL ((MPI_Datatype)0x230)
#define MPI_2DOUBLE_PRECISION ((MPI_Datatype)0x231)
#define MPI_2INTEGER ((MPI_Datatype)0x232)
#define MPI_C_BOOL ((MPI_Datatype)0x238)
#define MPI_CXX_BOOL ((MPI_Datatype)0x239)
#define MPI_WCHAR ((MPI_Datatype)0x23c)
#define MPI_INT8_T ((MPI_Datatype)0x240)
#define MPI_UINT8_T ((MPI_Datatype)0x241)
#define MPI_CHAR ((MPI_Datatype)0x243)
#define MPI_SIGNED_CHAR ((MPI_Datatype)0x244)
#define MPI_UNSIGNED_CHAR ((MPI_Datatype)0x245)
#define MPI_BYTE ((MPI_Datatype)0x247)
#define MPI_INT16_T ((MPI_Datatype)0x248)
#define MPI_UINT16_T ((MPI_Datatype)0x249)
#define MPI_INT32_T ((MPI_Datatype)0x250)
#define MPI_UINT32_T ((MPI_Datatype)0x251)
#define MPI_INT64_T ((MPI_Datatype)0x258)
#define MPI_UINT64_T ((MPI_Datatype)0x259)
#define MPI_LOGICAL1 ((MPI_Datatype)0x2c0)
#define MPI_INTEGER1 ((MPI_Datatype)0x2c1)
#define MPI_LOGICAL2 ((MPI_Datatype)0x2c8)
#define MPI_INTEGER2 ((MPI_Datatype)0x2c9)
#define MPI_REAL2 ((MPI_Datatype)0x2ca)
#define MPI_LOGICAL4 ((MPI_Datatype)0x2d0)
#define MPI_INTEGER4 ((MPI_Datatype)0x2d1)
#define MPI_REAL4 ((MPI_Datatype)0x2d2)
#define MPI_COMPLEX4 ((MPI_Datatype)0x2d3)
#define MPI_LOGICAL8 ((MPI_Datatype)0x2d8)
#define MPI_INTEGER8 ((MPI_Datatype)0x2d9)
#define MPI_REAL8 ((MPI_Datatype)0x2da)
#define MPI_COMPLEX8 ((MPI_Datatype)0x2db)
#define MPI_LOGICAL16 ((MPI_Datatype)0x2e0)
#define MPI_INTEGER16 ((MPI_Datatype)0x2e1)
#define MPI_REAL16 ((MPI_Datatype)0x2e2)
#define MPI_COMPLEX16 ((MPI_Datatype)0x2e3)
#define MPI_COMPLEX32 ((MPI_Datatype)0x2eb)
#define MPI_LONG_LONG_INT MPI_LONG_LONG
#define MPI_C_COMPLEX MPI_C_FLOAT_COMPLEX

/* ---- Pointers with a special meaning ---- */

#define MPI_BOTTOM ((void *)0)
#define MPI_IN_PLACE ((void *)1)
#define MPI_BUFFER_AUTOMATIC ((void *)2)
#define MPI_STATUS_IGNORE ((MPI_Status *)0)
#define MPI_STATUSES_IGNORE ((MPI_Status *)0)
#define MPI_UNWEIGHTED ((int *)10)
#define MPI_WEIGHTS_EMPTY ((int *)11)
#define MPI_ERRCODES_IGNORE ((int *)0)
#define MPI_ARGV_NULL ((char **)0)
#define MPI_ARGVS_NULL ((char ***)0)

/* ---- Numbers ---- */

#define MPI_MAX_DATAREP_STRING 128
#define MPI_MAX_OBJECT_NAME 128
#define MPI_MAX_INFO_KEY 256
#define MPI_MAX_PROCESSOR_NAME 256
#define MPI_MAX_ERROR_STRING 512
#define MPI_MAX_INFO_VAL 1024
#define MPI_MAX_PORT_NAME 1024
#define MPI_MAX_PSET_NAME_LEN 1024
#define MPI_MAX_STRINGTAG_LEN 1024
#define MPI_MAX_LIBRARY_VERSION_STRING 8192
#define MPI_BSEND_OVERHEAD 512
#define MPI_DISPLACEMENT_CURRENT ((MPI_Offset)-1)

/* One enumeration, so that C++ lets any two be mixed. A name with no value follows the last. */
enum {
    MPI_ANY_SOURCE = -1, MPI_ANY_TAG = -2, MPI_PROC_NULL = -3, MPI_ROOT = -4,
    MPI_UNDEFINED = -32766,
    MPI_THREAD_SINGLE = 0, MPI_THREAD_FUNNELED = 1024, MPI_THREAD_SERIALIZED = 2048,
    MPI_THREAD_MULTIPLE = 4096,

    MPI_SUCCESS = 0, MPI_ERR_BUFFER, MPI_ERR_COUNT, MPI_ERR_TYPE, MPI_ERR_TAG, MPI_ERR_COMM,
    MPI_ERR_RANK, MPI_ERR_REQUEST, MPI_ERR_ROOT, MPI_ERR_GROUP,
    MPI_ERR_OP = 10, MPI_ERR_TOPOLOGY, MPI_ERR_DIMS, MPI_ERR_ARG, MPI_ERR_UNKNOWN, MPI_ERR_TRUNCATE,
    MPI_ERR_OTHER, MPI_ERR_INTERN, MPI_ERR_PENDING, MPI_ERR_IN_STATUS,
    MPI_ERR_ACCESS = 20, MPI_ERR_AMODE, MPI_ERR_ASSERT, MPI_ERR_BAD_FILE, MPI_ERR_BASE,
    MPI_ERR_CONVERSION, MPI_ERR_DISP, MPI_ERR_DUP_DATAREP, MPI_ERR_FILE_EXISTS, MPI_ERR_FILE_IN_USE,
    MPI_ERR_FILE = 30, MPI_ERR_INFO_KEY, MPI_ERR_INFO_NOKEY, MPI_ERR_INFO_VALUE, MPI_ERR_INFO,
    MPI_ERR_IO, MPI_ERR_KEYVAL, MPI_ERR_LOCKTYPE, MPI_ERR_NAME, MPI_ERR_NO_MEM,
    MPI_ERR_NOT_SAME = 40, MPI_ERR_NO_SPACE, MPI_ERR_NO_SUCH_FILE, MPI_ERR_PORT, MPI_ERR_QUOTA,
    MPI_ERR_READ_ONLY, MPI_ERR_RMA_ATTACH, MPI_ERR_RMA_CONFLICT, MPI_ERR_RMA_RANGE,
    MPI_ERR_RMA_SHARED,
    MPI_ERR_RMA_SYNC = 50, MPI_ERR_SERVICE, MPI_ERR_SIZE, MPI_ERR_SPAWN,
    MPI_ERR_UNSUPPORTED_DATAREP, MPI_ERR_UNSUPPORTED_OPERATION, MPI_ERR_WIN, MPI_ERR_RMA_FLAVOR,
    MPI_ERR_PROC_ABORTED, MPI_ERR_VALUE_TOO_LARGE,
    MPI_ERR_SESSION = 60, MPI_ERR_ERRHANDLER, MPI_ERR_ABI,
    MPI_ERR_LASTCODE = 16383,

    /* Datatypes */
    MPI_ORDER_C = 12, MPI_ORDER_FORTRAN = 15,
    MPI_DISTRIBUTE_NONE = 16, MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG,
    MPI_COMBINER_NAMED = 101, MPI_COMBINER_DUP, MPI_COMBINER_CONTIGUOUS, MPI_COMBINER_VECTOR,
    MPI_COMBINER_HVECTOR, MPI_COMBINER_INDEXED, MPI_COMBINER_HINDEXED, MPI_COMBINER_INDEXED_BLOCK,
    MPI_COMBINER_HINDEXED_BLOCK, MPI_COMBINER_STRUCT, MPI_COMBINER_SUBARRAY, MPI_COMBINER_DARRAY,
    MPI_COMBINER_F90_REAL, MPI_COMBINER_F90_COMPLEX, MPI_COMBINER_F90_INTEGER, MPI_COMBINER_RESIZED,
    MPI_COMBINER_VALUE_INDEX,
    MPI_TYPECLASS_INTEGER = 192, MPI_TYPECLASS_REAL, MPI_TYPECLASS_COMPLEX,

    /* Communicators */
    MPI_IDENT = 201, MPI_CONGRUENT, MPI_SIMILAR, MPI_UNEQUAL,
    MPI_CART = 211, MPI_GRAPH, MPI_DIST_GRAPH,
    MPI_COMM_TYPE_SHARED = 221, MPI_COMM_TYPE_HW_UNGUIDED, MPI_COMM_TYPE_HW_GUIDED,
    MPI_COMM_TYPE_RESOURCE_GUIDED,
    MPI_KEYVAL_INVALID = 0,
    MPI_TAG_UB = 501, MPI_IO, MPI_HOST, MPI_WTIME_IS_GLOBAL, MPI_APPNUM, MPI_LASTUSEDCODE,
    MPI_UNIVERSE_SIZE,

    /* Windows */
    MPI_MODE_NOCHECK = 1024, MPI_MODE_NOPRECEDE = 2048, MPI_MODE_NOPUT = 4096,
    MPI_MODE_NOSTORE = 8192, MPI_MODE_NOSUCCEED = 16384,
    MPI_LOCK_EXCLUSIVE = 301, MPI_LOCK_SHARED,
    MPI_WIN_FLAVOR_CREATE = 311, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_DYNAMIC,
    MPI_WIN_FLAVOR_SHARED,
    MPI_WIN_UNIFIED = 321, MPI_WIN_SEPARATE,
    MPI_WIN_BASE = 601, MPI_WIN_DISP_UNIT, MPI_WIN_SIZE, MPI_WIN_CREATE_FLAVOR, MPI_WIN_MODEL,

    /* Files */
    MPI_MODE_APPEND = 1, MPI_MODE_CREATE = 2, MPI_MODE_DELETE_ON_CLOSE = 4, MPI_MODE_EXCL = 8,
    MPI_MODE_RDONLY = 16, MPI_MODE_RDWR = 32, MPI_MODE_SEQUENTIAL = 64, MPI_MODE_UNIQUE_OPEN = 128,
    MPI_MODE_WRONLY = 256,
    MPI_SEEK_CUR = 401, MPI_SEEK_END, MPI_SEEK_SET,

    /* A status as Fortran sees it */
    MPI_F_SOURCE = 0, MPI_F_TAG, MPI_F_ERROR, MPI_F_STATUS_SIZE = 8,

    /* The tool interface */
    MPI_T_ERR_CANNOT_INIT = 1001, MPI_T_ERR_NOT_ACCESSIBLE, MPI_T_ERR_NOT_INITIALIZED,
    MPI_T_ERR_NOT_SUPPORTED, MPI_T_ERR_MEMORY, MPI_T_ERR_INVALID, MPI_T_ERR_INVALID_INDEX,
    MPI_T_ERR_INVALID_ITEM, MPI_T_ERR_INVALID_SESSION, MPI_T_ERR_INVALID_HANDLE,
    MPI_T_ERR_INVALID_NAME, MPI_T_ERR_OUT_OF_HANDLES, MPI_T_ERR_OUT_OF_SESSIONS,
    MPI_T_ERR_CVAR_SET_NOT_NOW, MPI_T_ERR_CVAR_SET_NEVER, MPI_T_ERR_PVAR_NO_WRITE,
    MPI_T_ERR_PVAR_NO_STARTSTOP, MPI_T_ERR_PVAR_NO_ATOMIC,
    MPI_T_VERBOSITY_USER_BASIC = 9, MPI_T_VERBOSITY_USER_DETAIL, MPI_T_VERBOSITY_USER_ALL = 12,
    MPI_T_VERBOSITY_TUNER_BASIC = 17, MPI_T_VERBOSITY_TUNER_DETAIL, MPI_T_VERBOSITY_TUNER_ALL = 20,
    MPI_T_VERBOSITY_MPIDEV_BASIC = 33, MPI_T_VERBOSITY_MPIDEV_DETAIL,
    MPI_T_VERBOSITY_MPIDEV_ALL = 36,
    MPI_T_BIND_NO_OBJECT = 1, MPI_T_BIND_MPI_COMM, MPI_T_BIND_MPI_DATATYPE,
    MPI_T_BIND_MPI_ERRHANDLER, MPI_T_BIND_MPI_FILE, MPI_T_BIND_MPI_GROUP, MPI_T_BIND_MPI_OP,
    MPI_T_BIND_MPI_REQUEST, MPI_T_BIND_MPI_WIN, MPI_T_BIND_MPI_MESSAGE, MPI_T_BIND_MPI_INFO,
    MPI_T_BIND_MPI_SESSION,
    MPI_T_SCOPE_CONSTANT = 1, MPI_T_SCOPE_READONLY, MPI_T_SCOPE_LOCAL, MPI_T_SCOPE_GROUP,
    MPI_T_SCOPE_GROUP_EQ, MPI_T_SCOPE_ALL, MPI_T_SCOPE_ALL_EQ,
    MPI_T_PVAR_CLASS_STATE = 1, MPI_T_PVAR_CLASS_LEVEL, MPI_T_PVAR_CLASS_SIZE,
    MPI_T_PVAR_CLASS_PERCENTAGE, MPI_T_PVAR_CLASS_HIGHWATERMARK, MPI_T_PVAR_CLASS_LOWWATERMARK,
    MPI_T_PVAR_CLASS_COUNTER, MPI_T_PVAR_CLASS_AGGREGATE, MPI_T_PVAR_CLASS_TIMER,
    MPI_T_PVAR_CLASS_GENERIC
};

/* ---- The program's callbacks ---- */

typedef void MPI_User_function(void *operand, void *result, int *count, MPI_Datatype *type);
typedef void MPI_User_function_c(void *operand, void *result, MPI_Count *count, MPI_Datatype *type);

typedef void MPI_Comm_errhandler_function(MPI_Comm *comm, int *code, ...);
typedef void MPI_Win_errhandler_function(MPI_Win *window, int *code, ...);
typedef void MPI_File_errhandler_function(MPI_File *file, int *code, ...);
typedef void MPI_Session_errhandler_function(MPI_Session *session, int *code, ...);
typedef MPI_Comm_errhandler_function MPI_Comm_errhandler_fn;
typedef MPI_Win_errhandler_function MPI_Win_errhandler_fn;
typedef MPI_File_errhandler_function MPI_File_errhandler_fn;
typedef MPI_Session_errhandler_function MPI_Session_errhandler_fn;

#define MPIWHY_ATTRIBUTE_CALLBACKS(Handle, copier, deleter) \
    typedef int copier(Handle owner, int key, void *state, void *value, void *copy, int *copied); \
    typedef int deleter(Handle owner, int key, void *value, void *state);
MPIWHY_ATTRIBUTE_CALLBACKS(MPI_Comm, MPI_Comm_copy_attr_function, MPI_Comm_delete_attr_function)
MPIWHY_ATTRIBUTE_CALLBACKS(MPI_Datatype, MPI_Type_copy_attr_function, MPI_Type_delete_attr_function)
MPIWHY_ATTRIBUTE_CALLBACKS(MPI_Win, MPI_Win_copy_attr_function, MPI_Win_delete_attr_function)
MPIWHY_ATTRIBUTE_CALLBACKS(MPI_Comm, MPI_Copy_function, MPI_Delete_function)
#define MPI_COMM_NULL_COPY_FN ((MPI_Comm_copy_attr_function *)0)
#define MPI_TYPE_NULL_COPY_FN ((MPI_Type_copy_attr_function *)0)
#define MPI_WIN_NULL_COPY_FN ((MPI_Win_copy_attr_function *)0)
#define MPI_NULL_COPY_FN ((MPI_Copy_function *)0)
#define MPI_COMM_DUP_FN ((MPI_Comm_copy_attr_function *)1)
#define MPI_TYPE_DUP_FN ((MPI_Type_copy_attr_function *)1)
#define MPI_WIN_DUP_FN ((MPI_Win_copy_attr_function *)1)
#define MPI_DUP_FN ((MPI_Copy_function *)1)
#define MPI_COMM_NULL_DELETE_FN ((MPI_Comm_delete_attr_function *)0)
#define MPI_TYPE_NULL_DELETE_FN ((MPI_Type_delete_attr_function *)0)
#define MPI_WIN_NULL_DELETE_FN ((MPI_Win_delete_attr_function *)0)
#define MPI_NULL_DELETE_FN ((MPI_Delete_function *)0)

typedef int MPI_Grequest_query_function(void *state, MPI_Status *status);
typedef int MPI_Grequest_free_function(void *state);
typedef int MPI_Grequest_cancel_function(void *state, int is_complete);

typedef int MPI_Datarep_extent_function(MPI_Datatype type, MPI_Aint *extent, void *state);
typedef int MPI_Datarep_conversion_function(void *data, MPI_Datatype type, int count, void *stored,
    MPI_Offset position, void *state);
typedef int MPI_Datarep_conversion_function_c(void *data, MPI_Datatype type, MPI_Count count,
    void *stored, MPI_Offset position, void *state);
#define MPI_CONVERSION_FN_NULL ((MPI_Datarep_conversion_function *)0)
#define MPI_CONVERSION_FN_NULL_C ((MPI_Datarep_conversion_function_c *)0)

/* ---- How functions are declared ---- */

/* Each has a second name, PMPI_, for profiling libraries to call. */
#define MPIWHY_GIVES(Type, name, parameters) Type name parameters; Type P##name parameters;
#define MPIWHY_FN(name, parameters) MPIWHY_GIVES(int, name, parameters)
#define MPIWHY_FN_C(name, parameters) MPIWHY_GIVES(int, name##_c, parameters)

/* Declares a list of functions, and their large-count forms such as MPI_Send_c. In the list, F
 * declares one function, N is the type of a count, D of a displacement and B of a byte offset. */
#define MPIWHY_BOTH_SIZES(list) \
    list(MPIWHY_FN, int, int, MPI_Aint) list(MPIWHY_FN_C, MPI_Count, MPI_Aint, MPI_Count)

/* Runs of parameters that many functions share */
#define MPIWHY_OUT(N) const void *sent, N send_count, MPI_Datatype send_type
#define MPIWHY_IN(N) void *received, N receive_count, MPI_Datatype receive_type
#define MPIWHY_TO int destination, int tag, MPI_Comm comm
#define MPIWHY_FROM int source, int tag, MPI_Comm comm

/* ---- The environment ---- */

MPIWHY_FN(MPI_Init, (int *argc, char ***argv))
MPIWHY_FN(MPI_Init_thread, (int *argc, char ***argv, int wanted, int *provided))
MPIWHY_FN(MPI_Finalize, (void))
MPIWHY_FN(MPI_Abort, (MPI_Comm comm, int code))
MPIWHY_FN(MPI_Initialized, (int *flag))
MPIWHY_FN(MPI_Finalized, (int *flag))
MPIWHY_FN(MPI_Is_thread_main, (int *flag))
MPIWHY_FN(MPI_Query_thread, (int *provided))
MPIWHY_FN(MPI_Get_version, (int *version, int *subversion))
MPIWHY_FN(MPI_Get_library_version, (char *text, int *length))
MPIWHY_FN(MPI_Get_processor_name, (char *text, int *length))
MPIWHY_FN(MPI_Get_hw_resource_info, (MPI_Info *made))
MPIWHY_FN(MPI_Abi_get_version, (int *version, int *subversion))
MPIWHY_FN(MPI_Abi_get_info, (MPI_Info *made))
MPIWHY_FN(MPI_Abi_get_fortran_info, (MPI_Info *made))
MPIWHY_FN(MPI_Abi_set_fortran_info, (MPI_Info info))
MPIWHY_FN(MPI_Abi_get_fortran_booleans, (int size, void *yes, void *no, int *known))
MPIWHY_FN(MPI_Abi_set_fortran_booleans, (int size, void *yes, void *no))
MPIWHY_FN(MPI_Alloc_mem, (MPI_Aint size, MPI_Info info, void *address))
MPIWHY_FN(MPI_Free_mem, (void *memory))
MPIWHY_FN(MPI_Pcontrol, (const int level, ...))
MPIWHY_GIVES(double, MPI_Wtime, (void))
MPIWHY_GIVES(double, MPI_Wtick, (void))

#define MPIWHY_CONVERSIONS(kind, Handle) \
    MPIWHY_FN(kind##_toint, (Handle handle)) MPIWHY_GIVES(Handle, kind##_fromint, (int number))
MPIWHY_CONVERSIONS(MPI_Comm, MPI_Comm)
MPIWHY_CONVERSIONS(MPI_Group, MPI_Group)
MPIWHY_CONVERSIONS(MPI_Request, MPI_Request)
MPIWHY_CONVERSIONS(MPI_Message, MPI_Message)
MPIWHY_CONVERSIONS(MPI_Info, MPI_Info)
MPIWHY_CONVERSIONS(MPI_Errhandler, MPI_Errhandler)
MPIWHY_CONVERSIONS(MPI_Win, MPI_Win)
MPIWHY_CONVERSIONS(MPI_File, MPI_File)
MPIWHY_CONVERSIONS(MPI_Session, MPI_Session)
MPIWHY_CONVERSIONS(MPI_Op, MPI_Op)
MPIWHY_CONVERSIONS(MPI_Type, MPI_Datatype)

/* ---- Errors ---- */

MPIWHY_FN(MPI_Error_class, (int code, int *error_class))
MPIWHY_FN(MPI_Error_string, (int code, char *text, int *length))
MPIWHY_FN(MPI_Add_error_class, (int *made))
MPIWHY_FN(MPI_Add_error_code, (int error_class, int *made))
MPIWHY_FN(MPI_Add_error_string, (int code, const char *text))
MPIWHY_FN(MPI_Remove_error_class, (int error_class))
MPIWHY_FN(MPI_Remove_error_code, (int code))
MPIWHY_FN(MPI_Remove_error_string, (int code))
MPIWHY_FN(MPI_Errhandler_free, (MPI_Errhandler *handler))

#define MPIWHY_HANDLERS(Handle) \
    MPIWHY_FN(Handle##_create_errhandler, (Handle##_errhandler_function *callback, \
        MPI_Errhandler *made)) \
    MPIWHY_FN(Handle##_set_errhandler, (Handle owner, MPI_Errhandler handler)) \
    MPIWHY_FN(Handle##_get_errhandler, (Handle owner, MPI_Errhandler *handler)) \
    MPIWHY_FN(Handle##_call_errhandler, (Handle owner, int code))
MPIWHY_HANDLERS(MPI_Comm)
MPIWHY_HANDLERS(MPI_Win)
MPIWHY_HANDLERS(MPI_File)
MPIWHY_HANDLERS(MPI_Session)

/* ---- Point-to-point ---- */

#define MPIWHY_SEND_MODE(F, N, blocking, nonblocking) \
    F(blocking, (MPIWHY_OUT(N), MPIWHY_TO)) \
    F(nonblocking, (MPIWHY_OUT(N), MPIWHY_TO, MPI_Request *request)) \
    F(blocking##_init, (MPIWHY_OUT(N), MPIWHY_TO, MPI_Request *request))
#define MPIWHY_EXCHANGE(N) MPIWHY_OUT(N), int destination, int send_tag, MPIWHY_IN(N), MPIWHY_FROM
#define MPIWHY_REPLACE(N) \
    void *data, N count, MPI_Datatype type, int destination, int send_tag, MPIWHY_FROM
#define MPIWHY_MESSAGES(F, N, D, B) \
    MPIWHY_SEND_MODE(F, N, MPI_Send, MPI_Isend) \
    MPIWHY_SEND_MODE(F, N, MPI_Ssend, MPI_Issend) \
    MPIWHY_SEND_MODE(F, N, MPI_Bsend, MPI_Ibsend) \
    MPIWHY_SEND_MODE(F, N, MPI_Rsend, MPI_Irsend) \
    F(MPI_Recv, (MPIWHY_IN(N), MPIWHY_FROM, MPI_Status *status)) \
    F(MPI_Irecv, (MPIWHY_IN(N), MPIWHY_FROM, MPI_Request *request)) \
    F(MPI_Recv_init, (MPIWHY_IN(N), MPIWHY_FROM, MPI_Request *request)) \
    F(MPI_Mrecv, (MPIWHY_IN(N), MPI_Message *message, MPI_Status *status)) \
    F(MPI_Imrecv, (MPIWHY_IN(N), MPI_Message *message, MPI_Request *request)) \
    F(MPI_Sendrecv, (MPIWHY_EXCHANGE(N), MPI_Status *status)) \
    F(MPI_Isendrecv, (MPIWHY_EXCHANGE(N), MPI_Request *request)) \
    F(MPI_Sendrecv_replace, (MPIWHY_REPLACE(N), MPI_Status *status)) \
    F(MPI_Isendrecv_replace, (MPIWHY_REPLACE(N), MPI_Request *request)) \
    F(MPI_Get_count, (const MPI_Status *status, MPI_Datatype type, N *count)) \
    F(MPI_Get_elements, (const MPI_Status *status, MPI_Datatype type, N *count)) \
    F(MPI_Status_set_elements, (MPI_Status *status, MPI_Datatype type, N count)) \
    F(MPI_Buffer_attach, (void *buffer, N size)) \
    F(MPI_Buffer_detach, (void *address, N *size)) \
    F(MPI_Comm_attach_buffer, (MPI_Comm comm, void *buffer, N size)) \
    F(MPI_Comm_detach_buffer, (MPI_Comm comm, void *address, N *size))
MPIWHY_BOTH_SIZES(MPIWHY_MESSAGES)

MPIWHY_FN(MPI_Probe, (MPIWHY_FROM, MPI_Status *status))
MPIWHY_FN(MPI_Iprobe, (MPIWHY_FROM, int *flag, MPI_Status *status))
MPIWHY_FN(MPI_Mprobe, (MPIWHY_FROM, MPI_Message *message, MPI_Status *status))
MPIWHY_FN(MPI_Improbe, (MPIWHY_FROM, int *flag, MPI_Message *message, MPI_Status *status))
MPIWHY_FN(MPI_Buffer_flush, (void))
MPIWHY_FN(MPI_Buffer_iflush, (MPI_Request *request))
MPIWHY_FN(MPI_Comm_flush_buffer, (MPI_Comm comm))
MPIWHY_FN(MPI_Comm_iflush_buffer, (MPI_Comm comm, MPI_Request *request))

/* ---- Requests and statuses ---- */

MPIWHY_FN(MPI_Start, (MPI_Request *request))
MPIWHY_FN(MPI_Startall, (int count, MPI_Request requests[]))
MPIWHY_FN(MPI_Wait, (MPI_Request *request, MPI_Status *status))
MPIWHY_FN(MPI_Waitall, (int count, MPI_Request requests[], MPI_Status *statuses))
MPIWHY_FN(MPI_Waitany, (int count, MPI_Request requests[], int *which, MPI_Status *status))
MPIWHY_FN(MPI_Waitsome, (int count, MPI_Request requests[], int *done, int which[],
    MPI_Status *statuses))
MPIWHY_FN(MPI_Test, (MPI_Request *request, int *flag, MPI_Status *status))
MPIWHY_FN(MPI_Testall, (int count, MPI_Request requests[], int *flag, MPI_Status *statuses))
MPIWHY_FN(MPI_Testany, (int count, MPI_Request requests[], int *which, int *flag,
    MPI_Status *status))
MPIWHY_FN(MPI_Testsome, (int count, MPI_Request requests[], int *done, int which[],
    MPI_Status *statuses))
MPIWHY_FN(MPI_Request_get_status, (MPI_Request request, int *flag, MPI_Status *status))
MPIWHY_FN(MPI_Request_get_status_all, (int count, const MPI_Request requests[], int *flag,
    MPI_Status *statuses))
MPIWHY_FN(MPI_Request_get_status_any, (int count, const MPI_Request requests[], int *which,
    int *flag, MPI_Status *status))
MPIWHY_FN(MPI_Request_get_status_some, (int count, const MPI_Request requests[], int *done,
    int which[], MPI_Status *statuses))
MPIWHY_FN(MPI_Request_free, (MPI_Request *request))
MPIWHY_FN(MPI_Cancel, (MPI_Request *request))
MPIWHY_FN(MPI_Grequest_start, (MPI_Grequest_query_function *on_query,
    MPI_Grequest_free_function *on_free, MPI_Grequest_cancel_function *on_cancel, void *state,
    MPI_Request *request))
MPIWHY_FN(MPI_Grequest_complete, (MPI_Request request))

MPIWHY_FN(MPI_Test_cancelled, (const MPI_Status *status, int *flag))
MPIWHY_FN(MPI_Status_get_source, (const MPI_Status *status, int *source))
MPIWHY_FN(MPI_Status_get_tag, (const MPI_Status *status, int *tag))
MPIWHY_FN(MPI_Status_get_error, (const MPI_Status *status, int *code))
MPIWHY_FN(MPI_Get_elements_x, (const MPI_Status *status, MPI_Datatype type, MPI_Count *count))
MPIWHY_FN(MPI_Status_set_cancelled, (MPI_Status *status, int flag))
MPIWHY_FN(MPI_Status_set_source, (MPI_Status *status, int source))
MPIWHY_FN(MPI_Status_set_tag, (MPI_Status *status, int tag))
MPIWHY_FN(MPI_Status_set_error, (MPI_Status *status, int code))
MPIWHY_FN(MPI_Status_set_elements_x, (MPI_Status *status, MPI_Datatype type, MPI_Count count))

/* ---- Collectives ---- */

/* The parameters that come before the communicator */
#define MPIWHY_OUT_PARTS(N, D) const void *sent, const N send_counts[], const D send_starts[]
#define MPIWHY_IN_PARTS(N, D) void *received, const N receive_counts[], const D receive_starts[]
#define MPIWHY_BCAST(N, D) void *data, N count, MPI_Datatype type, int root
#define MPIWHY_ALL(N, D) MPIWHY_OUT(N), MPIWHY_IN(N)
#define MPIWHY_ROOTED(N, D) MPIWHY_ALL(N, D), int root
#define MPIWHY_ALLGATHERV(N, D) MPIWHY_OUT(N), MPIWHY_IN_PARTS(N, D), MPI_Datatype receive_type
#define MPIWHY_GATHERV(N, D) MPIWHY_ALLGATHERV(N, D), int root
#define MPIWHY_SCATTERV(N, D) MPIWHY_OUT_PARTS(N, D), MPI_Datatype send_type, MPIWHY_IN(N), int root
#define MPIWHY_ALLTOALLV(N, D) \
    MPIWHY_OUT_PARTS(N, D), MPI_Datatype send_type, MPIWHY_IN_PARTS(N, D), MPI_Datatype receive_type
#define MPIWHY_ALLTOALLW(N, D) MPIWHY_OUT_PARTS(N, D), const MPI_Datatype send_types[], \
    MPIWHY_IN_PARTS(N, D), const MPI_Datatype receive_types[]
#define MPIWHY_COMBINE(N, D) const void *own, void *result, N count, MPI_Datatype type, MPI_Op op
#define MPIWHY_REDUCE(N, D) MPIWHY_COMBINE(N, D), int root
#define MPIWHY_REDUCE_SCATTER(N, D) \
    const void *own, void *result, const N counts[], MPI_Datatype type, MPI_Op op

#define MPIWHY_COLLECTIVE(F, N, D, blocking, nonblocking, shape) \
    F(blocking, (shape(N, D), MPI_Comm comm)) \
    F(nonblocking, (shape(N, D), MPI_Comm comm, MPI_Request *request)) \
    F(blocking##_init, (shape(N, D), MPI_Comm comm, MPI_Info info, MPI_Request *request))
#define MPIWHY_COLLECTIVES(F, N, D, B) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Bcast, MPI_Ibcast, MPIWHY_BCAST) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Gather, MPI_Igather, MPIWHY_ROOTED) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Gatherv, MPI_Igatherv, MPIWHY_GATHERV) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Scatter, MPI_Iscatter, MPIWHY_ROOTED) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Scatterv, MPI_Iscatterv, MPIWHY_SCATTERV) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Allgather, MPI_Iallgather, MPIWHY_ALL) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Allgatherv, MPI_Iallgatherv, MPIWHY_ALLGATHERV) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Alltoall, MPI_Ialltoall, MPIWHY_ALL) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Alltoallv, MPI_Ialltoallv, MPIWHY_ALLTOALLV) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Alltoallw, MPI_Ialltoallw, MPIWHY_ALLTOALLW) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Reduce, MPI_Ireduce, MPIWHY_REDUCE) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Allreduce, MPI_Iallreduce, MPIWHY_COMBINE) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Scan, MPI_Iscan, MPIWHY_COMBINE) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Exscan, MPI_Iexscan, MPIWHY_COMBINE) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Reduce_scatter, MPI_Ireduce_scatter, MPIWHY_REDUCE_SCATTER) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, \
        MPIWHY_COMBINE) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Neighbor_allgather, MPI_Ineighbor_allgather, MPIWHY_ALL) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, \
        MPIWHY_ALLGATHERV) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, MPIWHY_ALL) \
    MPIWHY_COLLECTIVE(F, N, D, MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, MPIWHY_ALLTOALLV) \
    MPIWHY_COLLECTIVE(F, N, MPI_Aint, MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, \
        MPIWHY_ALLTOALLW) \
    F(MPI_Reduce_local, (MPIWHY_COMBINE(N, D)))
MPIWHY_BOTH_SIZES(MPIWHY_COLLECTIVES)

MPIWHY_FN(MPI_Barrier, (MPI_Comm comm))
MPIWHY_FN(MPI_Ibarrier, (MPI_Comm comm, MPI_Request *request))
MPIWHY_FN(MPI_Barrier_init, (MPI_Comm comm, MPI_Info info, MPI_Request *request))
MPIWHY_FN(MPI_Op_create, (MPI_User_function *callback, int commutes, MPI_Op *made))
MPIWHY_FN(MPI_Op_create_c, (MPI_User_function_c *callback, int commutes, MPI_Op *made))
MPIWHY_FN(MPI_Op_commutative, (MPI_Op op, int *commutes))
MPIWHY_FN(MPI_Op_free, (MPI_Op *op))

/* ---- Datatypes ---- */

#define MPIWHY_DERIVED MPI_Datatype old, MPI_Datatype *made
#define MPIWHY_DATATYPES(F, N, D, B) \
    F(MPI_Type_contiguous, (N count, MPIWHY_DERIVED)) \
    F(MPI_Type_vector, (N count, N length, N stride, MPIWHY_DERIVED)) \
    F(MPI_Type_create_hvector, (N count, N length, B stride, MPIWHY_DERIVED)) \
    F(MPI_Type_indexed, (N count, const N lengths[], const N starts[], MPIWHY_DERIVED)) \
    F(MPI_Type_create_hindexed, (N count, const N lengths[], const B starts[], MPIWHY_DERIVED)) \
    F(MPI_Type_create_indexed_block, (N count, N length, const N starts[], MPIWHY_DERIVED)) \
    F(MPI_Type_create_hindexed_block, (N count, N length, const B starts[], MPIWHY_DERIVED)) \
    F(MPI_Type_create_struct, (N count, const N lengths[], const B starts[], \
        const MPI_Datatype types[], MPI_Datatype *made)) \
    F(MPI_Type_create_subarray, (int dimensions, const N sizes[], const N lengths[], \
        const N starts[], int order, MPIWHY_DERIVED)) \
    F(MPI_Type_create_darray, (int ranks, int rank, int dimensions, const N sizes[], \
        const int distributions[], const int blocks[], const int grid[], int order, \
        MPIWHY_DERIVED)) \
    F(MPI_Type_create_resized, (MPI_Datatype old, B lower_bound, B extent, MPI_Datatype *made)) \
    F(MPI_Type_size, (MPI_Datatype type, N *size)) \
    F(MPI_Type_get_extent, (MPI_Datatype type, B *lower_bound, B *extent)) \
    F(MPI_Type_get_true_extent, (MPI_Datatype type, B *lower_bound, B *extent)) \
    F(MPI_Pack, (MPIWHY_OUT(N), void *packed, N size, N *position, MPI_Comm comm)) \
    F(MPI_Unpack, (const void *packed, N size, N *position, MPIWHY_IN(N), MPI_Comm comm)) \
    F(MPI_Pack_size, (N count, MPI_Datatype type, MPI_Comm comm, N *size)) \
    F(MPI_Pack_external, (const char *format, MPIWHY_OUT(N), void *packed, B size, B *position)) \
    F(MPI_Unpack_external, (const char *format, const void *packed, B size, B *position, \
        MPIWHY_IN(N))) \
    F(MPI_Pack_external_size, (const char *format, N count, MPI_Datatype type, B *size))
MPIWHY_BOTH_SIZES(MPIWHY_DATATYPES)

MPIWHY_FN(MPI_Type_dup, (MPIWHY_DERIVED))
MPIWHY_FN(MPI_Type_commit, (MPI_Datatype *type))
MPIWHY_FN(MPI_Type_free, (MPI_Datatype *type))
MPIWHY_FN(MPI_Type_size_x, (MPI_Datatype type, MPI_Count *size))
MPIWHY_FN(MPI_Type_get_extent_x, (MPI_Datatype type, MPI_Count *lower_bound, MPI_Count *extent))
MPIWHY_FN(MPI_Type_get_true_extent_x, (MPI_Datatype type, MPI_Count *lower_bound,
    MPI_Count *extent))
MPIWHY_FN(MPI_Type_get_envelope, (MPI_Datatype type, int *integers, int *addresses, int *types,
    int *combiner))
MPIWHY_FN(MPI_Type_get_envelope_c, (MPI_Datatype type, MPI_Count *integers, MPI_Count *addresses,
    MPI_Count *counts, MPI_Count *types, int *combiner))
MPIWHY_FN(MPI_Type_get_contents, (MPI_Datatype type, int integer_room, int address_room,
    int type_room, int integers[], MPI_Aint addresses[], MPI_Datatype types[]))
MPIWHY_FN(MPI_Type_get_contents_c, (MPI_Datatype type, MPI_Count integer_room,
    MPI_Count address_room, MPI_Count count_room, MPI_Count type_room, int integers[],
    MPI_Aint addresses[], MPI_Count counts[], MPI_Datatype types[]))
MPIWHY_FN(MPI_Type_get_value_index, (MPI_Datatype value, MPI_Datatype place, MPI_Datatype *pair))
MPIWHY_FN(MPI_Type_match_size, (int type_class, int size, MPI_Datatype *type))
MPIWHY_FN(MPI_Type_create_f90_integer, (int range, MPI_Datatype *made))
MPIWHY_FN(MPI_Type_create_f90_real, (int precision, int range, MPI_Datatype *made))
MPIWHY_FN(MPI_Type_create_f90_complex, (int precision, int range, MPI_Datatype *made))
MPIWHY_FN(MPI_Get_address, (const void *place, MPI_Aint *address))
MPIWHY_GIVES(MPI_Aint, MPI_Aint_add, (MPI_Aint address, MPI_Aint offset))
MPIWHY_GIVES(MPI_Aint, MPI_Aint_diff, (MPI_Aint address, MPI_Aint origin))

/* ---- Groups and communicators ---- */

MPIWHY_FN(MPI_Group_size, (MPI_Group group, int *size))
MPIWHY_FN(MPI_Group_rank, (MPI_Group group, int *rank))
MPIWHY_FN(MPI_Group_compare, (MPI_Group one, MPI_Group other, int *likeness))
MPIWHY_FN(MPI_Group_translate_ranks, (MPI_Group one, int count, const int ranks[], MPI_Group other,
    int translated[]))
MPIWHY_FN(MPI_Group_union, (MPI_Group one, MPI_Group other, MPI_Group *made))
MPIWHY_FN(MPI_Group_intersection, (MPI_Group one, MPI_Group other, MPI_Group *made))
MPIWHY_FN(MPI_Group_difference, (MPI_Group one, MPI_Group other, MPI_Group *made))
MPIWHY_FN(MPI_Group_incl, (MPI_Group group, int count, const int ranks[], MPI_Group *made))
MPIWHY_FN(MPI_Group_excl, (MPI_Group group, int count, const int ranks[], MPI_Group *made))
MPIWHY_FN(MPI_Group_range_incl, (MPI_Group group, int count, int ranges[][3], MPI_Group *made))
MPIWHY_FN(MPI_Group_range_excl, (MPI_Group group, int count, int ranges[][3], MPI_Group *made))
MPIWHY_FN(MPI_Group_free, (MPI_Group *group))

MPIWHY_FN(MPI_Comm_size, (MPI_Comm comm, int *size))
MPIWHY_FN(MPI_Comm_rank, (MPI_Comm comm, int *rank))
MPIWHY_FN(MPI_Comm_group, (MPI_Comm comm, MPI_Group *group))
MPIWHY_FN(MPI_Comm_compare, (MPI_Comm one, MPI_Comm other, int *likeness))
MPIWHY_FN(MPI_Comm_dup, (MPI_Comm comm, MPI_Comm *made))
MPIWHY_FN(MPI_Comm_idup, (MPI_Comm comm, MPI_Comm *made, MPI_Request *request))
MPIWHY_FN(MPI_Comm_dup_with_info, (MPI_Comm comm, MPI_Info info, MPI_Comm *made))
MPIWHY_FN(MPI_Comm_idup_with_info, (MPI_Comm comm, MPI_Info info, MPI_Comm *made,
    MPI_Request *request))
MPIWHY_FN(MPI_Comm_split, (MPI_Comm comm, int color, int key, MPI_Comm *made))
MPIWHY_FN(MPI_Comm_split_type, (MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm *made))
MPIWHY_FN(MPI_Comm_create, (MPI_Comm comm, MPI_Group group, MPI_Comm *made))
MPIWHY_FN(MPI_Comm_create_group, (MPI_Comm comm, MPI_Group group, int tag, MPI_Comm *made))
MPIWHY_FN(MPI_Comm_create_from_group, (MPI_Group group, const char *tag, MPI_Info info,
    MPI_Errhandler handler, MPI_Comm *made))
MPIWHY_FN(MPI_Comm_free, (MPI_Comm *comm))
MPIWHY_FN(MPI_Comm_test_inter, (MPI_Comm comm, int *flag))
MPIWHY_FN(MPI_Comm_remote_size, (MPI_Comm comm, int *size))
MPIWHY_FN(MPI_Comm_remote_group, (MPI_Comm comm, MPI_Group *group))
MPIWHY_FN(MPI_Intercomm_create, (MPI_Comm comm, int leader, MPI_Comm bridge, int remote_leader,
    int tag, MPI_Comm *made))
MPIWHY_FN(MPI_Intercomm_create_from_groups, (MPI_Group group, int leader, MPI_Group remote_group,
    int remote_leader, const char *tag, MPI_Info info, MPI_Errhandler handler, MPI_Comm *made))
MPIWHY_FN(MPI_Intercomm_merge, (MPI_Comm comm, int goes_last, MPI_Comm *made))

/* ---- Topologies ---- */

#define MPIWHY_GRID MPI_Comm comm, int dimensions, const int sizes[], const int periodic[]
#define MPIWHY_GRAPH MPI_Comm comm, int nodes, const int ends[], const int edges[]
MPIWHY_FN(MPI_Topo_test, (MPI_Comm comm, int *kind))
MPIWHY_FN(MPI_Dims_create, (int nodes, int dimensions, int sizes[]))
MPIWHY_FN(MPI_Cart_create, (MPIWHY_GRID, int reorder, MPI_Comm *made))
MPIWHY_FN(MPI_Cart_map, (MPIWHY_GRID, int *rank))
MPIWHY_FN(MPI_Cart_sub, (MPI_Comm comm, const int kept[], MPI_Comm *made))
MPIWHY_FN(MPI_Cartdim_get, (MPI_Comm comm, int *dimensions))
MPIWHY_FN(MPI_Cart_get, (MPI_Comm comm, int room, int sizes[], int periodic[], int place[]))
MPIWHY_FN(MPI_Cart_rank, (MPI_Comm comm, const int place[], int *rank))
MPIWHY_FN(MPI_Cart_coords, (MPI_Comm comm, int rank, int room, int place[]))
MPIWHY_FN(MPI_Cart_shift, (MPI_Comm comm, int dimension, int steps, int *source, int *destination))
MPIWHY_FN(MPI_Graph_create, (MPIWHY_GRAPH, int reorder, MPI_Comm *made))
MPIWHY_FN(MPI_Graph_map, (MPIWHY_GRAPH, int *rank))
MPIWHY_FN(MPI_Graphdims_get, (MPI_Comm comm, int *nodes, int *edges))
MPIWHY_FN(MPI_Graph_get, (MPI_Comm comm, int node_room, int edge_room, int ends[], int edges[]))
MPIWHY_FN(MPI_Graph_neighbors_count, (MPI_Comm comm, int rank, int *count))
MPIWHY_FN(MPI_Graph_neighbors, (MPI_Comm comm, int rank, int room, int neighbors[]))
MPIWHY_FN(MPI_Dist_graph_create, (MPI_Comm comm, int count, const int sources[],
    const int degrees[], const int destinations[], const int *weights, MPI_Info info, int reorder,
    MPI_Comm *made))
MPIWHY_FN(MPI_Dist_graph_create_adjacent, (MPI_Comm comm, int in_count, const int sources[],
    const int *in_weights, int out_count, const int destinations[], const int *out_weights,
    MPI_Info info, int reorder, MPI_Comm *made))
MPIWHY_FN(MPI_Dist_graph_neighbors_count, (MPI_Comm comm, int *in_count, int *out_count,
    int *weighted))
MPIWHY_FN(MPI_Dist_graph_neighbors, (MPI_Comm comm, int in_room, int sources[], int *in_weights,
    int out_room, int destinations[], int *out_weights))

/* ---- Names, attributes and info ---- */

#define MPIWHY_LABELS(kind, Handle) \
    MPIWHY_FN(kind##_set_name, (Handle owner, const char *name)) \
    MPIWHY_FN(kind##_get_name, (Handle owner, char *name, int *length)) \
    MPIWHY_FN(kind##_create_keyval, (kind##_copy_attr_function *on_copy, \
        kind##_delete_attr_function *on_delete, int *key, void *state)) \
    MPIWHY_FN(kind##_free_keyval, (int *key)) \
    MPIWHY_FN(kind##_set_attr, (Handle owner, int key, void *value)) \
    MPIWHY_FN(kind##_get_attr, (Handle owner, int key, void *value, int *found)) \
    MPIWHY_FN(kind##_delete_attr, (Handle owner, int key))
MPIWHY_LABELS(MPI_Comm, MPI_Comm)
MPIWHY_LABELS(MPI_Type, MPI_Datatype)
MPIWHY_LABELS(MPI_Win, MPI_Win)

MPIWHY_FN(MPI_Keyval_create, (MPI_Copy_function *on_copy, MPI_Delete_function *on_delete, int *key,
    void *state))
MPIWHY_FN(MPI_Keyval_free, (int *key))
MPIWHY_FN(MPI_Attr_put, (MPI_Comm comm, int key, void *value))
MPIWHY_FN(MPI_Attr_get, (MPI_Comm comm, int key, void *value, int *found))
MPIWHY_FN(MPI_Attr_delete, (MPI_Comm comm, int key))

#define MPIWHY_HINTS(Handle) \
    MPIWHY_FN(Handle##_set_info, (Handle owner, MPI_Info info)) \
    MPIWHY_FN(Handle##_get_info, (Handle owner, MPI_Info *made))
MPIWHY_HINTS(MPI_Comm)
MPIWHY_HINTS(MPI_Win)
MPIWHY_HINTS(MPI_File)

MPIWHY_FN(MPI_Info_create, (MPI_Info *made))
MPIWHY_FN(MPI_Info_create_env, (int argc, char *argv[], MPI_Info *made))
MPIWHY_FN(MPI_Info_dup, (MPI_Info info, MPI_Info *made))
MPIWHY_FN(MPI_Info_free, (MPI_Info *info))
MPIWHY_FN(MPI_Info_set, (MPI_Info info, const char *key, const char *value))
MPIWHY_FN(MPI_Info_delete, (MPI_Info info, const char *key))
MPIWHY_FN(MPI_Info_get, (MPI_Info info, const char *key, int room, char *value, int *found))
MPIWHY_FN(MPI_Info_get_string, (MPI_Info info, const char *key, int *room, char *value, int *found))
MPIWHY_FN(MPI_Info_get_valuelen, (MPI_Info info, const char *key, int *length, int *found))
MPIWHY_FN(MPI_Info_get_nkeys, (MPI_Info info, int *count))
MPIWHY_FN(MPI_Info_get_nthkey, (MPI_Info info, int which, char *key))

/* ---- Partitioned messages ---- */

#define MPIWHY_PARTITIONS int partitions, MPI_Count count, MPI_Datatype type
MPIWHY_FN(MPI_Psend_init, (const void *sent, MPIWHY_PARTITIONS, MPIWHY_TO, MPI_Info info,
    MPI_Request *request))
MPIWHY_FN(MPI_Precv_init, (void *received, MPIWHY_PARTITIONS, MPIWHY_FROM, MPI_Info info,
    MPI_Request *request))
MPIWHY_FN(MPI_Pready, (int partition, MPI_Request request))
MPIWHY_FN(MPI_Pready_range, (int first, int last, MPI_Request request))
MPIWHY_FN(MPI_Pready_list, (int count, const int partitions[], MPI_Request request))
MPIWHY_FN(MPI_Parrived, (MPI_Request request, int partition, int *flag))

/* ---- Dynamic processes ---- */

#define MPIWHY_JOINING int root, MPI_Comm comm, MPI_Comm *made
MPIWHY_FN(MPI_Comm_get_parent, (MPI_Comm *parent))
MPIWHY_FN(MPI_Comm_spawn, (const char *program, char *argv[], int ranks, MPI_Info info,
    MPIWHY_JOINING, int codes[]))
MPIWHY_FN(MPI_Comm_spawn_multiple, (int count, char *programs[], char **argvs[], const int ranks[],
    const MPI_Info infos[], MPIWHY_JOINING, int codes[]))
MPIWHY_FN(MPI_Comm_accept, (const char *port, MPI_Info info, MPIWHY_JOINING))
MPIWHY_FN(MPI_Comm_connect, (const char *port, MPI_Info info, MPIWHY_JOINING))
MPIWHY_FN(MPI_Comm_join, (int descriptor, MPI_Comm *made))
MPIWHY_FN(MPI_Comm_disconnect, (MPI_Comm *comm))
MPIWHY_FN(MPI_Open_port, (MPI_Info info, char *port))
MPIWHY_FN(MPI_Close_port, (const char *port))
MPIWHY_FN(MPI_Publish_name, (const char *service, MPI_Info info, const char *port))
MPIWHY_FN(MPI_Unpublish_name, (const char *service, MPI_Info info, const char *port))
MPIWHY_FN(MPI_Lookup_name, (const char *service, MPI_Info info, char *port))

/* ---- Sessions ---- */

MPIWHY_FN(MPI_Session_init, (MPI_Info info, MPI_Errhandler handler, MPI_Session *made))
MPIWHY_FN(MPI_Session_finalize, (MPI_Session *session))
MPIWHY_FN(MPI_Session_get_info, (MPI_Session session, MPI_Info *made))
MPIWHY_FN(MPI_Session_get_num_psets, (MPI_Session session, MPI_Info info, int *count))
MPIWHY_FN(MPI_Session_get_nth_pset, (MPI_Session session, MPI_Info info, int which, int *room,
    char *name))
MPIWHY_FN(MPI_Session_get_pset_info, (MPI_Session session, const char *name, MPI_Info *made))
MPIWHY_FN(MPI_Group_from_session_pset, (MPI_Session session, const char *name, MPI_Group *made))
MPIWHY_FN(MPI_Session_flush_buffer, (MPI_Session session))
MPIWHY_FN(MPI_Session_iflush_buffer, (MPI_Session session, MPI_Request *request))
#define MPIWHY_SESSIONS(F, N, D, B) \
    F(MPI_Session_attach_buffer, (MPI_Session session, void *buffer, N size)) \
    F(MPI_Session_detach_buffer, (MPI_Session session, void *address, N *size))
MPIWHY_BOTH_SIZES(MPIWHY_SESSIONS)

/* ---- One-sided communication ---- */

#define MPIWHY_TARGET(N) int target, MPI_Aint start, N target_count, MPI_Datatype target_type
#define MPIWHY_PUT(N) MPIWHY_OUT(N), MPIWHY_TARGET(N)
#define MPIWHY_GET(N) MPIWHY_IN(N), MPIWHY_TARGET(N)
#define MPIWHY_UPDATE(N) MPIWHY_PUT(N), MPI_Op op
#define MPIWHY_FETCH(N) MPIWHY_OUT(N), MPIWHY_GET(N), MPI_Op op
#define MPIWHY_ACCESS(F, N, plain, with_request, shape) \
    F(plain, (shape(N), MPI_Win window)) \
    F(with_request, (shape(N), MPI_Win window, MPI_Request *request))
#define MPIWHY_EXPOSED(D) MPI_Aint size, D unit, MPI_Info info, MPI_Comm comm
#define MPIWHY_WINDOWS(F, N, D, B) \
    MPIWHY_ACCESS(F, N, MPI_Put, MPI_Rput, MPIWHY_PUT) \
    MPIWHY_ACCESS(F, N, MPI_Get, MPI_Rget, MPIWHY_GET) \
    MPIWHY_ACCESS(F, N, MPI_Accumulate, MPI_Raccumulate, MPIWHY_UPDATE) \
    MPIWHY_ACCESS(F, N, MPI_Get_accumulate, MPI_Rget_accumulate, MPIWHY_FETCH) \
    F(MPI_Win_create, (void *memory, MPIWHY_EXPOSED(D), MPI_Win *made)) \
    F(MPI_Win_allocate, (MPIWHY_EXPOSED(D), void *address, MPI_Win *made)) \
    F(MPI_Win_allocate_shared, (MPIWHY_EXPOSED(D), void *address, MPI_Win *made)) \
    F(MPI_Win_shared_query, (MPI_Win window, int rank, MPI_Aint *size, D *unit, void *address))
MPIWHY_BOTH_SIZES(MPIWHY_WINDOWS)

MPIWHY_FN(MPI_Fetch_and_op, (const void *sent, void *received, MPI_Datatype type, int target,
    MPI_Aint start, MPI_Op op, MPI_Win window))
MPIWHY_FN(MPI_Compare_and_swap, (const void *sent, const void *expected, void *received,
    MPI_Datatype type, int target, MPI_Aint start, MPI_Win window))
MPIWHY_FN(MPI_Win_create_dynamic, (MPI_Info info, MPI_Comm comm, MPI_Win *made))
MPIWHY_FN(MPI_Win_attach, (MPI_Win window, void *memory, MPI_Aint size))
MPIWHY_FN(MPI_Win_detach, (MPI_Win window, const void *memory))
MPIWHY_FN(MPI_Win_get_group, (MPI_Win window, MPI_Group *group))
MPIWHY_FN(MPI_Win_free, (MPI_Win *window))
MPIWHY_FN(MPI_Win_fence, (int modes, MPI_Win window))
MPIWHY_FN(MPI_Win_post, (MPI_Group group, int modes, MPI_Win window))
MPIWHY_FN(MPI_Win_start, (MPI_Group group, int modes, MPI_Win window))
MPIWHY_FN(MPI_Win_complete, (MPI_Win window))
MPIWHY_FN(MPI_Win_wait, (MPI_Win window))
MPIWHY_FN(MPI_Win_test, (MPI_Win window, int *flag))
MPIWHY_FN(MPI_Win_lock, (int kind, int rank, int modes, MPI_Win window))
MPIWHY_FN(MPI_Win_lock_all, (int modes, MPI_Win window))
MPIWHY_FN(MPI_Win_unlock, (int rank, MPI_Win window))
MPIWHY_FN(MPI_Win_unlock_all, (MPI_Win window))
MPIWHY_FN(MPI_Win_flush, (int rank, MPI_Win window))
MPIWHY_FN(MPI_Win_flush_all, (MPI_Win window))
MPIWHY_FN(MPI_Win_flush_local, (int rank, MPI_Win window))
MPIWHY_FN(MPI_Win_flush_local_all, (MPI_Win window))
MPIWHY_FN(MPI_Win_sync, (MPI_Win window))

/* ---- Files ---- */

/* Reading or writing, in all its forms */
#define MPIWHY_AT MPI_File file, MPI_Offset offset
#define MPIWHY_TRANSFERS(F, N, blocking, nonblocking, data) \
    F(blocking, (MPI_File file, data(N), MPI_Status *status)) \
    F(blocking##_all, (MPI_File file, data(N), MPI_Status *status)) \
    F(blocking##_shared, (MPI_File file, data(N), MPI_Status *status)) \
    F(blocking##_ordered, (MPI_File file, data(N), MPI_Status *status)) \
    F(blocking##_at, (MPIWHY_AT, data(N), MPI_Status *status)) \
    F(blocking##_at_all, (MPIWHY_AT, data(N), MPI_Status *status)) \
    F(blocking##_all_begin, (MPI_File file, data(N))) \
    F(blocking##_ordered_begin, (MPI_File file, data(N))) \
    F(blocking##_at_all_begin, (MPIWHY_AT, data(N))) \
    F(nonblocking, (MPI_File file, data(N), MPI_Request *request)) \
    F(nonblocking##_all, (MPI_File file, data(N), MPI_Request *request)) \
    F(nonblocking##_shared, (MPI_File file, data(N), MPI_Request *request)) \
    F(nonblocking##_at, (MPIWHY_AT, data(N), MPI_Request *request)) \
    F(nonblocking##_at_all, (MPIWHY_AT, data(N), MPI_Request *request))
#define MPIWHY_FILES(F, N, D, B) \
    MPIWHY_TRANSFERS(F, N, MPI_File_read, MPI_File_iread, MPIWHY_IN) \
    MPIWHY_TRANSFERS(F, N, MPI_File_write, MPI_File_iwrite, MPIWHY_OUT) \
    F(MPI_File_get_type_extent, (MPI_File file, MPI_Datatype type, B *extent))
MPIWHY_BOTH_SIZES(MPIWHY_FILES)

#define MPIWHY_TRANSFER_ENDS(name, Data) \
    MPIWHY_FN(name##_all_end, (MPI_File file, Data *data, MPI_Status *status)) \
    MPIWHY_FN(name##_ordered_end, (MPI_File file, Data *data, MPI_Status *status)) \
    MPIWHY_FN(name##_at_all_end, (MPI_File file, Data *data, MPI_Status *status))
MPIWHY_TRANSFER_ENDS(MPI_File_read, void)
MPIWHY_TRANSFER_ENDS(MPI_File_write, const void)

MPIWHY_FN(MPI_File_open, (MPI_Comm comm, const char *path, int modes, MPI_Info info,
    MPI_File *made))
MPIWHY_FN(MPI_File_close, (MPI_File *file))
MPIWHY_FN(MPI_File_delete, (const char *path, MPI_Info info))
MPIWHY_FN(MPI_File_sync, (MPI_File file))
MPIWHY_FN(MPI_File_preallocate, (MPI_File file, MPI_Offset size))
MPIWHY_FN(MPI_File_set_size, (MPI_File file, MPI_Offset size))
MPIWHY_FN(MPI_File_get_size, (MPI_File file, MPI_Offset *size))
MPIWHY_FN(MPI_File_set_atomicity, (MPI_File file, int flag))
MPIWHY_FN(MPI_File_get_atomicity, (MPI_File file, int *flag))
MPIWHY_FN(MPI_File_get_amode, (MPI_File file, int *modes))
MPIWHY_FN(MPI_File_get_group, (MPI_File file, MPI_Group *group))
MPIWHY_FN(MPI_File_set_view, (MPIWHY_AT, MPI_Datatype element, MPI_Datatype pattern,
    const char *format, MPI_Info info))
MPIWHY_FN(MPI_File_get_view, (MPI_File file, MPI_Offset *offset, MPI_Datatype *element,
    MPI_Datatype *pattern, char *format))
MPIWHY_FN(MPI_File_seek, (MPIWHY_AT, int origin))
MPIWHY_FN(MPI_File_seek_shared, (MPIWHY_AT, int origin))
MPIWHY_FN(MPI_File_get_position, (MPI_File file, MPI_Offset *offset))
MPIWHY_FN(MPI_File_get_position_shared, (MPI_File file, MPI_Offset *offset))
MPIWHY_FN(MPI_File_get_byte_offset, (MPIWHY_AT, MPI_Offset *bytes))
MPIWHY_FN(MPI_Register_datarep, (const char *format, MPI_Datarep_conversion_function *on_read,
    MPI_Datarep_conversion_function *on_write, MPI_Datarep_extent_function *extent, void *state))
MPIWHY_FN(MPI_Register_datarep_c, (const char *format, MPI_Datarep_conversion_function_c *on_read,
    MPI_Datarep_conversion_function_c *on_write, MPI_Datarep_extent_function *extent, void *state))

/* ---- The tool interface ---- */

typedef struct MPI_T_enum_t *MPI_T_enum;
typedef struct MPI_T_cvar_handle_t *MPI_T_cvar_handle;
typedef struct MPI_T_pvar_handle_t *MPI_T_pvar_handle;
typedef struct MPI_T_pvar_session_t *MPI_T_pvar_session;
typedef struct MPI_T_event_registration_t *MPI_T_event_registration;
typedef struct MPI_T_event_instance_t *MPI_T_event_instance;
#define MPI_T_ENUM_NULL ((MPI_T_enum)0)
#define MPI_T_CVAR_HANDLE_NULL ((MPI_T_cvar_handle)0)
#define MPI_T_PVAR_HANDLE_NULL ((MPI_T_pvar_handle)0)
#define MPI_T_PVAR_ALL_HANDLES ((MPI_T_pvar_handle)1)
#define MPI_T_PVAR_SESSION_NULL ((MPI_T_pvar_session)0)

typedef enum MPI_T_cb_safety {
    MPI_T_CB_REQUIRE_NONE = 0, MPI_T_CB_REQUIRE_MPI_RESTRICTED = 3,
    MPI_T_CB_REQUIRE_THREAD_SAFE = 15, MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE = 63
} MPI_T_cb_safety;
typedef enum MPI_T_source_order {
    MPI_T_SOURCE_ORDERED = 1, MPI_T_SOURCE_UNORDERED
} MPI_T_source_order;

#define MPIWHY_NAMED char *name, int *name_length
#define MPIWHY_DESCRIBED char *description, int *description_length
#define MPIWHY_VARIABLE MPI_T_pvar_session session, MPI_T_pvar_handle variable
#define MPIWHY_LISTENER MPI_T_event_registration listener, MPI_T_cb_safety safety
typedef void MPI_T_event_cb_function(MPI_T_event_instance event, MPIWHY_LISTENER, void *state);
typedef void MPI_T_event_free_cb_function(MPIWHY_LISTENER, void *state);
typedef void MPI_T_event_dropped_cb_function(MPI_Count count, MPI_T_event_registration listener,
    int source, MPI_T_cb_safety safety, void *state);

MPIWHY_FN(MPI_T_init_thread, (int wanted, int *provided))
MPIWHY_FN(MPI_T_finalize, (void))
MPIWHY_FN(MPI_T_enum_get_info, (MPI_T_enum choices, int *count, MPIWHY_NAMED))
MPIWHY_FN(MPI_T_enum_get_item, (MPI_T_enum choices, int which, int *value, MPIWHY_NAMED))

MPIWHY_FN(MPI_T_category_get_num, (int *count))
MPIWHY_FN(MPI_T_category_get_index, (const char *name, int *which))
MPIWHY_FN(MPI_T_category_get_info, (int which, MPIWHY_NAMED, MPIWHY_DESCRIBED, int *controls,
    int *measures, int *categories))
MPIWHY_FN(MPI_T_category_get_num_events, (int which, int *count))
MPIWHY_FN(MPI_T_category_get_categories, (int which, int room, int members[]))
MPIWHY_FN(MPI_T_category_get_cvars, (int which, int room, int members[]))
MPIWHY_FN(MPI_T_category_get_pvars, (int which, int room, int members[]))
MPIWHY_FN(MPI_T_category_get_events, (int which, int room, int members[]))
MPIWHY_FN(MPI_T_category_changed, (int *edition))

MPIWHY_FN(MPI_T_cvar_get_num, (int *count))
MPIWHY_FN(MPI_T_cvar_get_index, (const char *name, int *which))
MPIWHY_FN(MPI_T_cvar_get_info, (int which, MPIWHY_NAMED, int *verbosity, MPI_Datatype *type,
    MPI_T_enum *choices, MPIWHY_DESCRIBED, int *binding, int *scope))
MPIWHY_FN(MPI_T_cvar_handle_alloc, (int which, void *owner, MPI_T_cvar_handle *made, int *count))
MPIWHY_FN(MPI_T_cvar_handle_free, (MPI_T_cvar_handle *variable))
MPIWHY_FN(MPI_T_cvar_read, (MPI_T_cvar_handle variable, void *value))
MPIWHY_FN(MPI_T_cvar_write, (MPI_T_cvar_handle variable, const void *value))

MPIWHY_FN(MPI_T_pvar_get_num, (int *count))
MPIWHY_FN(MPI_T_pvar_get_index, (const char *name, int kind, int *which))
MPIWHY_FN(MPI_T_pvar_get_info, (int which, MPIWHY_NAMED, int *verbosity, int *kind,
    MPI_Datatype *type, MPI_T_enum *choices, MPIWHY_DESCRIBED, int *binding, int *is_read_only,
    int *is_continuous, int *is_atomic))
MPIWHY_FN(MPI_T_pvar_session_create, (MPI_T_pvar_session *made))
MPIWHY_FN(MPI_T_pvar_session_free, (MPI_T_pvar_session *session))
MPIWHY_FN(MPI_T_pvar_handle_alloc, (MPI_T_pvar_session session, int which, void *owner,
    MPI_T_pvar_handle *made, int *count))
MPIWHY_FN(MPI_T_pvar_handle_free, (MPI_T_pvar_session session, MPI_T_pvar_handle *variable))
MPIWHY_FN(MPI_T_pvar_start, (MPIWHY_VARIABLE))
MPIWHY_FN(MPI_T_pvar_stop, (MPIWHY_VARIABLE))
MPIWHY_FN(MPI_T_pvar_reset, (MPIWHY_VARIABLE))
MPIWHY_FN(MPI_T_pvar_read, (MPIWHY_VARIABLE, void *value))
MPIWHY_FN(MPI_T_pvar_readreset, (MPIWHY_VARIABLE, void *value))
MPIWHY_FN(MPI_T_pvar_write, (MPIWHY_VARIABLE, const void *value))

MPIWHY_FN(MPI_T_source_get_num, (int *count))
MPIWHY_FN(MPI_T_source_get_info, (int which, MPIWHY_NAMED, MPIWHY_DESCRIBED,
    MPI_T_source_order *order, MPI_Count *tick_rate, MPI_Count *tick_limit, MPI_Info *made))
MPIWHY_FN(MPI_T_source_get_timestamp, (int which, MPI_Count *ticks))

MPIWHY_FN(MPI_T_event_get_num, (int *count))
MPIWHY_FN(MPI_T_event_get_index, (const char *name, int *which))
MPIWHY_FN(MPI_T_event_get_info, (int which, MPIWHY_NAMED, int *verbosity, MPI_Datatype types[],
    MPI_Aint starts[], int *count, MPI_T_enum *choices, MPI_Info *made, MPIWHY_DESCRIBED,
    int *binding))
MPIWHY_FN(MPI_T_event_handle_alloc, (int which, void *owner, MPI_Info info,
    MPI_T_event_registration *made))
MPIWHY_FN(MPI_T_event_handle_free, (MPI_T_event_registration listener, void *state,
    MPI_T_event_free_cb_function *callback))
MPIWHY_FN(MPI_T_event_handle_set_info, (MPI_T_event_registration listener, MPI_Info info))
MPIWHY_FN(MPI_T_event_handle_get_info, (MPI_T_event_registration listener, MPI_Info *made))
MPIWHY_FN(MPI_T_event_register_callback, (MPIWHY_LISTENER, MPI_Info info, void *state,
    MPI_T_event_cb_function *callback))
MPIWHY_FN(MPI_T_event_callback_set_info, (MPIWHY_LISTENER, MPI_Info info))
MPIWHY_FN(MPI_T_event_callback_get_info, (MPIWHY_LISTENER, MPI_Info *made))
MPIWHY_FN(MPI_T_event_set_dropped_handler, (MPI_T_event_registration listener,
    MPI_T_event_dropped_cb_function *callback))
MPIWHY_FN(MPI_T_event_read, (MPI_T_event_instance event, int which, void *value))
MPIWHY_FN(MPI_T_event_copy, (MPI_T_event_instance event, void *values))
MPIWHY_FN(MPI_T_event_get_source, (MPI_T_event_instance event, int *source))
MPIWHY_FN(MPI_T_event_get_timestamp, (MPI_T_event_instance event, MPI_Count *ticks))

#ifdef __cplusplus
}
#endif

#endif
