//! Error codes and error handlers.

use std::ffi::{c_char, c_int};

use crate::abi::{CommHandle, ErrhandlerHandle, MAX_ERROR_STRING};
use crate::error::{Class, codes};
use crate::handler::{Callback, Handler};
use crate::memory::{Array, Out, put, required};

exports! {
    fn MPI_Error_string(_, code: c_int, text: Array<c_char>, length: Out<c_int>) {
        let described = codes().text(code)?;
        text.put_text(&described, MAX_ERROR_STRING, length)
    }

    fn MPI_Error_class(_, code: c_int, class: Out<c_int>) {
        put(class, codes().class(code)?)
    }

    fn MPI_Add_error_class(_, made: Out<c_int>) {
        required(made).map(|made| *made = codes().add_class())
    }

    fn MPI_Add_error_code(_, class: c_int, made: Out<c_int>) {
        let made = required(made)?;
        codes().add_code(class).map(|code| *made = code)
    }

    fn MPI_Add_error_string(_, code: c_int, text: Array<c_char>) {
        let text = text.text()?;
        if text.len() > MAX_ERROR_STRING {
            return Err(Class::Argument.because("the string is longer than MPI_MAX_ERROR_STRING"));
        }
        codes().set_text(code, Some(text))
    }

    fn MPI_Remove_error_class(_, class: c_int) {
        codes().remove_class(class)
    }

    fn MPI_Remove_error_code(_, code: c_int) {
        codes().remove_code(code)
    }

    fn MPI_Remove_error_string(_, code: c_int) {
        codes().set_text(code, None)
    }

    fn MPI_Comm_create_errhandler(_, callback: Option<Callback>, made: Out<ErrhandlerHandle>) {
        put(made, Handler::Program(required(callback)?).handle())
    }

    fn MPI_Comm_set_errhandler(call, comm: CommHandle, handler: ErrhandlerHandle) {
        call.on(comm)?.handler.set(Handler::of(handler)?);
        Ok(())
    }

    fn MPI_Comm_get_errhandler(call, comm: CommHandle, handler: Out<ErrhandlerHandle>) {
        put(handler, call.on(comm)?.handler.get().handle())
    }

    fn MPI_Comm_call_errhandler(call, comm: CommHandle, code: c_int) {
        let handler = call.on(comm)?.handler.get();
        handler.invoke(call, comm, code);
        Ok(())
    }

    fn MPI_Errhandler_free(_, handler: Out<ErrhandlerHandle>) {
        let handler = required(handler)?;
        Handler::of(*handler)?;
        *handler = ErrhandlerHandle::NULL;
        Ok(())
    }
}
