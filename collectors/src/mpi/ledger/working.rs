//! The recorder cannot tell whether a call waits or works. The thread's stack sometimes can.

use snapshot::calls;

use crate::mpi::ThreadView;

/// Functions that are on the stack only while data is copied or reduced.
const COMPUTING: &str =
    "process_vm_* __memcpy_* __memmove_* ompi_op_base_* ompi_op_avx_* MPIR_Reduce_local";

/// Other calls use some of these to wait, as MPICH's Finalize reads from its launcher.
const FILE_IO: &str = "pread* pwrite* __pread* __pwrite* __libc_pread* __libc_pwrite* read write \
    __read __write __libc_read __libc_write aio_* lio_listio* fsync fdatasync fcntl* __fcntl* \
    __libc_fcntl* flock ftruncate* fallocate* posix_fallocate* open open64 __open* __libc_open* \
    close __close mca_fbtl_* ADIOI_GEN_ReadContig ADIOI_GEN_WriteContig";

pub(super) fn is_working(call: &str, thread: &ThreadView<'_>) -> bool {
    thread.is_in(COMPUTING) || (calls::of(call).does_file_io() && thread.is_in(FILE_IO))
}
