//! Info objects.

use std::ffi::{c_char, c_int, c_void};

use super::groups::natural;
use crate::abi::InfoHandle;
use crate::error::{Class, Result};
use crate::info::{Info, MAX_KEY, MAX_VALUE};
use crate::memory::{Array, Out, put, required};

exports! {
    fn MPI_Info_create(_, info: Out<InfoHandle>) {
        give(info, Info::default())
    }

    fn MPI_Info_create_env(_, _argc: c_int, _argv: *mut c_void, info: Out<InfoHandle>) {
        give(info, Info::environment())
    }

    fn MPI_Info_dup(_, info: InfoHandle, newinfo: Out<InfoHandle>) {
        give(newinfo, Info::read(info, Info::clone)?)
    }

    fn MPI_Info_free(_, info: Out<InfoHandle>) {
        let handle = required(info)?;
        Info::free(*handle)?;
        *handle = InfoHandle::NULL;
        Ok(())
    }

    fn MPI_Info_set(_, info: InfoHandle, key: Array<c_char>, value: Array<c_char>) {
        let key = checked_key(&key)?;
        let value = value.text().map_err(|_| Class::InfoValue.because("value is null"))?;
        if value.len() > MAX_VALUE {
            return Err(Class::InfoValue.because(format!("value is over {MAX_VALUE} bytes long")));
        }
        Info::change(info, |info| {
            info.set(key, value);
            Ok(())
        })
    }

    fn MPI_Info_delete(_, info: InfoHandle, key: Array<c_char>) {
        Info::change(info, |info| info.delete(&checked_key(&key)?))
    }

    fn MPI_Info_get(_, info: InfoHandle, key: Array<c_char>, valuelen: c_int,
        value: Array<c_char>, flag: Out<c_int>) {
        let room = natural(valuelen, "valuelen")? + 1;
        look_up(info, &key, flag)?.map_or(Ok(()), |text| value.put_text(&text, room, Some(&mut 0)))
    }

    fn MPI_Info_get_valuelen(_, info: InfoHandle, key: Array<c_char>, valuelen: Out<c_int>,
        flag: Out<c_int>) {
        look_up(info, &key, flag)?.map_or(Ok(()), |text| put(valuelen, text.len() as c_int))
    }

    fn MPI_Info_get_string(_, info: InfoHandle, key: Array<c_char>, buflen: Out<c_int>,
        value: Array<c_char>, flag: Out<c_int>) {
        let buflen = required(buflen)?;
        let room = natural(*buflen, "buflen")?;
        if let Some(text) = look_up(info, &key, flag)? {
            if room > 0 {
                value.put_text(&text, room, Some(&mut 0))?;
            }
            *buflen = text.len() as c_int + 1;
        }
        Ok(())
    }

    fn MPI_Info_get_nkeys(_, info: InfoHandle, nkeys: Out<c_int>) {
        put(nkeys, Info::read(info, |info| info.keys().len())? as c_int)
    }

    fn MPI_Info_get_nthkey(_, info: InfoHandle, n: c_int, key: Array<c_char>) {
        Info::read(info, |info| match info.keys().nth(natural(n, "n")?) {
            Some(text) => key.put_text(text, MAX_KEY, Some(&mut 0)),
            None => {
                let count = info.keys().len();
                Err(Class::Argument.because(format!("n {n} is past the info's {count} keys")))
            }
        })?
    }
}

pub fn give(handle: Out<'_, InfoHandle>, info: Info) -> Result {
    required(handle).map(|place| *place = info.add())
}

fn checked_key(key: &Array<c_char>) -> Result<String> {
    let fault = match key.text() {
        Err(_) => "key is null".into(),
        Ok(key) if key.is_empty() => "key is empty".into(),
        Ok(key) if key.len() >= MAX_KEY => format!("key is over {} bytes long", MAX_KEY - 1),
        Ok(key) => return Ok(key),
    };
    Err(Class::InfoKey.because(fault))
}

fn look_up(info: InfoHandle, key: &Array<c_char>, flag: Out<'_, c_int>) -> Result<Option<String>> {
    let key = checked_key(key)?;
    let value = Info::read(info, |info| info.get(&key).map(String::from))?;
    put(flag, value.is_some().into())?;
    Ok(value)
}
