//! Where each version of CPython keeps things on x86-64: `offsetof` on its installed headers.

use std::path::Path;

pub struct Layout {
    minor: u32,
    /// `_PyRuntimeState.interpreters.main`
    pub main: u64,
    pub gil: GilPlace,
    /// `PyInterpreterState.threads.head`, earlier `tstate_head`
    pub first_thread: u64,
    pub thread_number: ThreadNumber,
    pub top_frame: TopFrame,
    pub entries: Entries,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    /// The sizes of `PyASCIIObject` and `PyCompactUnicodeObject`.
    pub string_headers: (u64, u64),
    pub objects: ObjectLayout,
}

pub struct ObjectLayout {
    /// A frame's `localsplus`
    pub locals: u64,
    pub tuple_items: u64,
    pub instances: Instances,
    /// `PyHeapTypeObject.ht_cached_keys`, from 3.11
    pub shared_keys: u64,
    pub exceptions: ExceptionLayout,
}

/// Where an instance of an ordinary class has its attributes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Instances {
    /// In a dictionary, at the offset that its class gives.
    Dict,
    /// Two words before it lead to a dictionary, and to values for the keys of its class.
    DictAndValues,
    /// One word leads to either.
    DictOrValues,
    /// Unless it has a dictionary, the values follow it.
    Inline,
}

#[derive(Clone, Copy)]
pub struct ExceptionLayout {
    /// `PyThreadState.exc_info`, and then its `exc_value` and `previous_item`
    pub first: u64,
    pub value: u64,
    pub previous: u64,
    /// `PyBaseExceptionObject.traceback`
    pub traceback: u64,
}

/// `ceval.gil`
pub enum GilPlace {
    InRuntime(u64),
    FromInterpreter(u64),
}

pub enum ThreadNumber {
    /// `PyThreadState.native_thread_id`
    Own(u64),
    /// `PyThreadState.thread_id`
    InPthread(u64),
}

pub enum TopFrame {
    InThread(u64),
    /// `PyThreadState.cframe`, then its `current_frame`
    InCFrame(u64, u64),
}

/// How to tell which native call of the evaluation loop runs a frame.
pub enum Entries {
    /// Each frame has a call of its own, which leaves no trace.
    Unmarked,
    /// Each call links a record on the native stack. Without `is_entry`, it runs one frame.
    CFrames {
        first: u64,
        previous: u64,
        is_entry: Option<u64>,
    },
    /// Each call links a dummy frame on the native stack, told by its `owner`.
    Dummies { owner: u64 },
}

pub struct FrameLayout {
    pub previous: u64,
    pub code: u64,
    /// `f_lasti`, `prev_instr` or `instr_ptr`
    pub instruction: u64,
}

pub struct CodeLayout {
    pub file: u64,
    /// `co_qualname`, where there is one
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub format: LineFormat,
}

#[derive(Clone, Copy)]
pub enum LineFormat {
    /// `co_lnotab`; a frame counts bytes.
    Steps,
    /// The `co_linetable` of 3.10; a frame counts instructions.
    Ranges,
    /// A frame points into the instructions, which start at this offset in the code object.
    Locations(u64),
}

const V3_8: Layout = Layout {
    minor: 8,
    main: 40,
    gil: GilPlace::InRuntime(1152),
    first_thread: 8,
    thread_number: ThreadNumber::InPthread(176),
    top_frame: TopFrame::InThread(24),
    entries: Entries::Unmarked,
    frame: FrameLayout {
        previous: 24,
        code: 32,
        instruction: 104,
    },
    code: CodeLayout {
        file: 104,
        name: 112,
        first_line: 40,
        line_table: 120,
        format: LineFormat::Steps,
    },
    string_headers: (48, 72),
    objects: ObjectLayout {
        locals: 360,
        tuple_items: 24,
        instances: Instances::Dict,
        shared_keys: 0,
        exceptions: ExceptionLayout {
            first: 144,
            value: 8,
            previous: 24,
            traceback: 32,
        },
    },
};

const V3_9: Layout = Layout {
    minor: 9,
    gil: GilPlace::InRuntime(352),
    ..V3_8
};

const V3_10: Layout = Layout {
    minor: 10,
    entries: Entries::CFrames {
        first: 48,
        previous: 8,
        is_entry: None,
    },
    frame: FrameLayout {
        instruction: 96,
        ..V3_9.frame
    },
    code: CodeLayout {
        format: LineFormat::Ranges,
        ..V3_9.code
    },
    objects: ObjectLayout {
        locals: 352,
        ..V3_9.objects
    },
    ..V3_9
};

const V3_11: Layout = Layout {
    minor: 11,
    main: 48,
    gil: GilPlace::InRuntime(360),
    first_thread: 16,
    thread_number: ThreadNumber::Own(160),
    top_frame: TopFrame::InCFrame(56, 8),
    entries: Entries::CFrames {
        first: 56,
        previous: 16,
        is_entry: Some(68),
    },
    frame: FrameLayout {
        previous: 48,
        code: 32,
        instruction: 56,
    },
    code: CodeLayout {
        file: 112,
        name: 128,
        first_line: 72,
        line_table: 136,
        format: LineFormat::Locations(184),
    },
    string_headers: (48, 72),
    objects: ObjectLayout {
        locals: 72,
        tuple_items: 24,
        instances: Instances::DictAndValues,
        shared_keys: 872,
        exceptions: ExceptionLayout {
            first: 120,
            value: 0,
            previous: 8,
            traceback: 40,
        },
    },
};

const V3_12: Layout = Layout {
    minor: 12,
    main: 48,
    gil: GilPlace::FromInterpreter(384),
    first_thread: 72,
    thread_number: ThreadNumber::Own(144),
    top_frame: TopFrame::InCFrame(56, 0),
    entries: Entries::Dummies { owner: 70 },
    frame: FrameLayout {
        previous: 8,
        code: 0,
        instruction: 56,
    },
    code: CodeLayout {
        first_line: 68,
        format: LineFormat::Locations(192),
        ..V3_11.code
    },
    string_headers: (40, 56),
    objects: ObjectLayout {
        instances: Instances::DictOrValues,
        shared_keys: 880,
        exceptions: ExceptionLayout {
            first: 104,
            ..V3_11.objects.exceptions
        },
        ..V3_11.objects
    },
};

const V3_13: Layout = Layout {
    minor: 13,
    main: 640,
    gil: GilPlace::FromInterpreter(16),
    first_thread: 7344,
    thread_number: ThreadNumber::Own(160),
    top_frame: TopFrame::InThread(72),
    code: CodeLayout {
        format: LineFormat::Locations(200),
        ..V3_12.code
    },
    objects: ObjectLayout {
        instances: Instances::Inline,
        shared_keys: 880,
        ..V3_11.objects
    },
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    main: 816,
    entries: Entries::Dummies { owner: 74 },
    code: CodeLayout {
        format: LineFormat::Locations(208),
        ..V3_13.code
    },
    objects: ObjectLayout {
        locals: 80,
        tuple_items: 32,
        ..V3_13.objects
    },
    ..V3_13
};

static LAYOUTS: [Layout; 7] = [V3_8, V3_9, V3_10, V3_11, V3_12, V3_13, V3_14];

/// `exported` is `Py_Version`, which came with 3.11. Before that, only the file's name tells.
pub fn choose(interpreter: &Path, exported: Option<u32>) -> Option<&'static Layout> {
    let name = interpreter.file_name()?.to_str()?;
    let named = name
        .split_once("python3.")
        .map(|(_, rest)| rest.split('.').next().unwrap_or(rest));
    // Builds with another layout have a letter after the number, as in `python3.13t`.
    let named: Option<u32> = named.map(str::parse).transpose().ok()?;
    let minor = match exported.map(u32::to_be_bytes) {
        Some([3, minor, ..]) => minor.into(),
        Some(_) => return None,
        None => named?,
    };
    of_version(minor)
}

pub fn of_version(minor: u32) -> Option<&'static Layout> {
    LAYOUTS.iter().find(|layout| layout.minor == minor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_build_has_a_layout() {
        for (name, exported, minor) in [
            ("libpython3.9.so.1.0", None, Some(9)),
            ("python3.10", None, Some(10)),
            ("python", Some(0x030c_01f0), Some(12)),
            ("python3.13t", Some(0x030d_00f0), None),
            ("libpython3.11d.so.1.0", Some(0x030b_02f0), None),
            ("python3.99", Some(0x0363_00f0), None),
            ("python2.7", None, None),
        ] {
            let layout = choose(Path::new(name), exported);
            assert_eq!(layout.map(|layout| layout.minor), minor, "{name}");
        }
    }
}
