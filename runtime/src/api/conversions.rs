//! Handles as integers. Every handle is a small number, so it is its own integer.

use std::ffi::c_int;

macro_rules! conversions {
    ($($to:ident $from:ident)*) => {$(
        under_both_names! {
            fn $to(handle: usize) -> c_int {
                handle as c_int
            }
            fn $from(number: c_int) -> usize {
                number as u32 as usize
            }
        }
    )*};
}

conversions! {
    MPI_Comm_toint MPI_Comm_fromint
    MPI_Errhandler_toint MPI_Errhandler_fromint
    MPI_File_toint MPI_File_fromint
    MPI_Group_toint MPI_Group_fromint
    MPI_Info_toint MPI_Info_fromint
    MPI_Message_toint MPI_Message_fromint
    MPI_Op_toint MPI_Op_fromint
    MPI_Request_toint MPI_Request_fromint
    MPI_Session_toint MPI_Session_fromint
    MPI_Type_toint MPI_Type_fromint
    MPI_Win_toint MPI_Win_fromint
}
